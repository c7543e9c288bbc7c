//! What a running module exchanges with its host, apart from its parameters and results.

use crate::array::{Abbreviated, Array, ArrayShape, Shape, StoredArray};
use crate::artifact::{Callback, CallbackKind};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::io::{self, Write};
use std::sync::Arc;

/// Serves a module's transfers and Python callbacks while it runs, in place of queues. These must not panic.
pub trait Callbacks: fmt::Debug + Send + Sync {
    fn receive(&self, device: usize, channel: Option<i64>, shape: &ArrayShape) -> Result<Array>;
    fn send(&self, device: usize, channel: Option<i64>, array: Array) -> Result<()>;
    /// `None` if it does not serve this callback.
    fn call_back(
        &self,
        device: usize,
        callback: &Callback,
        operands: &[Array],
        results: &[ArrayShape],
    ) -> Result<Option<Vec<Array>>>;
}

/// What becomes of a `jax.debug.print` that nothing serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prints {
    #[default]
    Skip,
    /// Its line and its values go to standard output. The module does not hold its format.
    Show,
    /// Every callback that may be a print is skipped.
    Drop,
}

/// A channel is the id of a host `send` or `recv`, or `None` for the infeed and the outfeed.
/// A tuple travels as its arrays, depth first.
#[derive(Clone, Debug, Default)]
pub struct HostIo {
    /// The seed of `rng`.
    pub seed: u64,
    /// Devices that meet in a collective must have the same.
    pub launch_id: i32,
    pub prints: Prints,
    callbacks: Option<Arc<dyn Callbacks>>,
    device: usize,
    incoming: BTreeMap<Option<i64>, VecDeque<StoredArray>>,
    outgoing: BTreeMap<Option<i64>, Vec<Array>>,
}

impl HostIo {
    pub fn served_by(callbacks: Arc<dyn Callbacks>) -> Self {
        Self { callbacks: Some(callbacks), ..Self::default() }
    }

    /// Queues an array for the module to receive.
    pub fn feed(&mut self, channel: Option<i64>, array: impl Into<StoredArray>) {
        self.incoming.entry(channel).or_default().push_back(array.into());
    }

    /// Takes the next array queued on `channel`. It may be shorter than `shape` along a dynamic dimension.
    pub fn receive(&mut self, channel: Option<i64>, shape: &ArrayShape) -> Result<Array> {
        let source = channel.map_or("the infeed".to_string(), |id| format!("host channel {id}"));
        let array = match &self.callbacks {
            Some(callbacks) => callbacks
                .receive(self.device, channel, shape)
                .map(StoredArray::from)
                .with_context(|| format!("the module reads {shape} from {source}"))?,
            None => (self.incoming.get_mut(&channel).and_then(VecDeque::pop_front))
                .with_context(|| format!("the module reads {shape} from {source}, which has no array left"))?,
        };
        (array.value_of(shape))
            .with_context(|| format!("the module reads {shape} from {source}, but the next array there is {array}"))
    }

    pub fn send(&mut self, channel: Option<i64>, array: Array) -> Result<()> {
        if let Some(callbacks) = &self.callbacks {
            return callbacks.send(self.device, channel, array);
        }
        self.outgoing.entry(channel).or_default().push(array);
        Ok(())
    }

    /// Serves a Python callback, and gives arrays of exactly the shapes in `results`.
    pub fn call_back(&self, callback: &Callback, operands: Vec<Array>, results: &[ArrayShape]) -> Result<Vec<Array>> {
        let served = self.callbacks.as_ref().map(|host| host.call_back(self.device, callback, &operands, results));
        if let Some(given) = served.transpose().with_context(|| format!("{callback} failed"))?.flatten() {
            let wanted = Shape::Tuple(results.iter().cloned().map(Shape::from).collect());
            let found = Shape::Tuple(given.iter().map(|array| array.shape().clone().into()).collect());
            ensure!(found == wanted, "{callback} must give {wanted}, but the host gave {found}");
            return Ok(given);
        }
        let may_print = results.is_empty() && callback.kind.may_print();
        match self.prints {
            Prints::Show if may_print && callback.kind == CallbackKind::DebugPrint => {
                let place = match &callback.location {
                    Some(location) => location.to_string().escape_debug().to_string(),
                    None => format!("debug_print {}", callback.index),
                };
                let values = Vec::from_iter(operands.iter().map(|array| format!(" {}", Abbreviated(array))));
                writeln!(io::stdout(), "{place}:{}", values.join(","))?;
            }
            Prints::Skip if may_print && callback.kind == CallbackKind::DebugPrint => {}
            Prints::Drop if may_print => {}
            _ if may_print => bail!("{}; --drop-prints leaves it out", callback.unserved()),
            _ => bail!(callback.unserved()),
        }
        Ok(Vec::new())
    }

    /// How many arrays are still queued, for each channel that has any.
    pub fn unread(&self) -> impl Iterator<Item = (Option<i64>, usize)> {
        self.incoming.iter().map(|(&channel, queue)| (channel, queue.len())).filter(|&(_, count)| count > 0)
    }

    /// A host for each device. Each gets its row of every queued array if they are `stacked`, and else the whole.
    pub fn split(&self, devices: usize, stacked: bool) -> Result<Vec<Self>> {
        let mut hosts = Vec::from_iter((0..devices).map(|device| Self { device, ..self.without_sent() }));
        for (channel, queue) in self.incoming.iter().filter(|_| stacked) {
            for (position, array) in queue.iter().enumerate() {
                let rows = array.rows(devices).with_context(|| {
                    format!(
                        "the host has {array} for the module, but its first dimension must count the {devices} devices"
                    )
                })?;
                for (host, row) in hosts.iter_mut().zip(rows) {
                    host.incoming.get_mut(channel).expect("a copy of the queue")[position] = row;
                }
            }
        }
        Ok(hosts)
    }

    /// Takes in what has happened to the hosts that [`split`](Self::split) gave.
    pub fn merge(&mut self, hosts: Vec<Self>, stacked: bool) -> Result<()> {
        let counts =
            |host: &Self| host.outgoing.iter().map(|(&channel, arrays)| (channel, arrays.len())).collect::<Vec<_>>();
        let is_even = hosts.iter().all(|host| counts(host) == counts(&hosts[0]));
        anyhow::ensure!(
            is_even || !stacked,
            "the devices sent the host different numbers of arrays, which cannot be stacked"
        );
        for (channel, queue) in &mut self.incoming {
            let unread = hosts.iter().map(|host| host.incoming[channel].len()).min().unwrap_or(0);
            queue.drain(..queue.len() - unread);
        }
        for (channel, count) in counts(&hosts[0]) {
            for position in 0..count {
                let own = |host: &Self| host.outgoing[&channel][position].clone();
                self.send(
                    channel,
                    if stacked { Array::stack(&hosts.iter().map(own).collect::<Vec<_>>())? } else { own(&hosts[0]) },
                )?;
            }
        }
        Ok(())
    }

    pub fn without_prints(&self) -> Self {
        Self { prints: Prints::Drop, ..self.clone() }
    }

    pub fn without_sent(&self) -> Self {
        Self { outgoing: BTreeMap::new(), incoming: self.incoming.clone(), callbacks: self.callbacks.clone(), ..*self }
    }

    /// What the module has sent on each channel, in order.
    pub fn sent(&self) -> &BTreeMap<Option<i64>, Vec<Array>> {
        &self.outgoing
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::{ElementType, Scalar};

    fn number(value: i128) -> Array {
        Array::scalar(ElementType::S32, Scalar::Int(value))
    }

    #[test]
    fn each_channel_is_a_queue() {
        let mut host = HostIo::default();
        host.feed(None, number(1));
        host.feed(Some(7), number(2));
        host.feed(None, number(3));
        let shape = ArrayShape::scalar(ElementType::S32);
        let received = [None, None, Some(7)].map(|channel| host.receive(channel, &shape).unwrap());
        assert_eq!(received, [1, 3, 2].map(number));
        let error = host.receive(Some(7), &shape).unwrap_err();
        assert_eq!(error.to_string(), "the module reads s32[] from host channel 7, which has no array left");
    }

    #[test]
    fn a_wrong_shape_is_named() {
        let mut host = HostIo::default();
        host.feed(None, number(1));
        let error = host.receive(None, &ArrayShape::new(ElementType::F32, [2])).unwrap_err();
        assert_eq!(error.to_string(), "the module reads f32[2] from the infeed, but the next array there is s32[]");
    }
}
