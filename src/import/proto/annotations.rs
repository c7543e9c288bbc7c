//! Shardings and frontend attributes, to and from their messages.

use crate::hlo::groups::iota_devices;
use crate::hlo::{self, GspmdSharding};
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct FrontendAttributes {
    #[prost(btree_map = "string, string", tag = "1")]
    pub map: hlo::FrontendAttributes,
}

#[derive(Clone, PartialEq, Message)]
pub struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(int64, repeated, tag = "3")]
    sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "4")]
    devices: Vec<i64>,
    #[prost(message, repeated, tag = "5")]
    leaves: Vec<OpSharding>,
    #[prost(bool, tag = "6")]
    replicates_last: bool,
    #[prost(int32, repeated, tag = "8")]
    subgroups: Vec<i32>,
    #[prost(int64, repeated, tag = "9")]
    iota_sizes: Vec<i64>,
    #[prost(int64, repeated, tag = "10")]
    iota_permutation: Vec<i64>,
    /// A form in terms of a mesh, which is not read.
    #[prost(bytes, optional, tag = "14")]
    named: Option<Vec<u8>>,
}

const MAXIMAL: i32 = 1;
const TUPLE: i32 = 2;
const TILED: i32 = 3;
const PLAIN: [(i32, GspmdSharding); 4] = [
    (0, GspmdSharding::Replicated),
    (4, GspmdSharding::Manual),
    (5, GspmdSharding::Unknown),
    (6, GspmdSharding::Unreduced),
];

fn plain(kind: i32) -> Option<GspmdSharding> {
    PLAIN.into_iter().find(|&(number, _)| number == kind).map(|(_, sharding)| sharding)
}

impl FrontendAttributes {
    pub fn of(map: &hlo::FrontendAttributes) -> Option<Self> {
        (!map.is_empty()).then(|| Self { map: map.clone() })
    }
}

impl OpSharding {
    pub fn read(self) -> Option<GspmdSharding> {
        match self.kind {
            _ if self.named.is_some() => None,
            MAXIMAL => self.devices.first().copied().map(GspmdSharding::Maximal),
            TUPLE => self.leaves.into_iter().map(Self::read).collect::<Option<_>>().map(GspmdSharding::Tuple),
            TILED => {
                let devices = match self.iota_sizes.is_empty() {
                    true => self.devices,
                    false => iota_devices(&self.iota_sizes, &self.iota_permutation).ok()?,
                };
                let subgroups = self.subgroups.into_iter().chain(self.replicates_last.then_some(0)).map(plain);
                Some(GspmdSharding::Tiled { sizes: self.sizes, devices, subgroups: subgroups.collect::<Option<_>>()? })
            }
            kind => plain(kind),
        }
    }

    pub fn of(sharding: &GspmdSharding) -> Self {
        let blank = Self::default();
        match sharding {
            &GspmdSharding::Maximal(device) => Self { kind: MAXIMAL, sizes: vec![1], devices: vec![device], ..blank },
            GspmdSharding::Tuple(leaves) => {
                Self { kind: TUPLE, leaves: leaves.iter().map(Self::of).collect(), ..blank }
            }
            GspmdSharding::Tiled { sizes, devices, subgroups } => {
                let tiled = Self { kind: TILED, sizes: sizes.clone(), devices: devices.clone(), ..blank };
                match subgroups[..] {
                    [GspmdSharding::Replicated] => Self { replicates_last: true, ..tiled },
                    _ => {
                        Self { subgroups: subgroups.iter().map(|subgroup| Self::of(subgroup).kind).collect(), ..tiled }
                    }
                }
            }
            _ => Self { kind: PLAIN.iter().find(|(_, plain)| plain == sharding).expect("a plain kind").0, ..blank },
        }
    }
}
