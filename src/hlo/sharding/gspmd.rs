//! GSPMD's form of a sharding, which is the `sharding` attribute of HLO.

use crate::array::Shape;
use crate::artifact::Tiling;
use crate::hlo::groups::{AxisPart, mesh_groups};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GspmdSharding {
    Replicated,
    /// Each device has a value of its own.
    Manual,
    Unknown,
    Unreduced,
    /// All on one device.
    Maximal(i64),
    /// `devices`, row-major in a grid of `sizes`. The grid has the array's dimensions, then one for each subgroup.
    Tiled {
        sizes: Vec<i64>,
        devices: Vec<i64>,
        /// How the devices that share a tile relate: `Replicated`, `Manual` or `Unreduced`.
        subgroups: Vec<GspmdSharding>,
    },
    /// One for each leaf of a tuple, depth first.
    Tuple(Vec<GspmdSharding>),
}

impl GspmdSharding {
    /// The shardings that are only a word.
    pub const PLAIN: [(&str, Self); 4] = [
        ("replicated", Self::Replicated),
        ("manual", Self::Manual),
        ("unknown", Self::Unknown),
        ("unreduced", Self::Unreduced),
    ];

    /// Whether it can describe a value of this shape.
    pub fn suits(&self, shape: &Shape) -> bool {
        match (self, shape) {
            (Self::Tiled { sizes, subgroups, .. }, Shape::Array(array)) => {
                sizes.len() == array.rank() + subgroups.len()
            }
            (Self::Tuple(all), Shape::Tuple(_)) => {
                let leaves = shape.leaves();
                all.len() == leaves.len() && all.iter().zip(leaves).all(|(sharding, leaf)| sharding.suits(leaf))
            }
            (Self::Tiled { .. } | Self::Tuple(_), _) => false,
            _ => true,
        }
    }

    /// The device that alone has the value, if there is one.
    pub fn only_device(&self) -> Option<i64> {
        match self {
            Self::Tuple(leaves) => leaves.first()?.only_device(),
            &Self::Maximal(device) => Some(device),
            _ => None,
        }
    }

    /// If it has a manual subgroup, the groups of devices that differ only in that.
    pub(super) fn manual_groups(&self) -> Option<Vec<Vec<i64>>> {
        let Self::Tiled { sizes, devices, subgroups } = self else { return None };
        let from_last = subgroups.iter().rev().position(|subgroup| *subgroup == Self::Manual)?;
        let axis = sizes.len().checked_sub(from_last + 1)?;
        mesh_groups(sizes, Some(devices.clone()), &[AxisPart { axis, factor: None }]).ok()
    }

    fn word(&self) -> &'static str {
        Self::PLAIN.iter().find(|(_, plain)| plain == self).map_or("unknown", |&(word, _)| word)
    }
}

/// As in HLO text.
impl fmt::Display for GspmdSharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |numbers: &[i64]| numbers.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        match self {
            Self::Maximal(device) => write!(f, "{{maximal device={device}}}"),
            Self::Tuple(all) => write!(f, "{{{}}}", all.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
            Self::Tiled { sizes, devices, subgroups } => {
                write!(f, "{{devices=[{}]", list(sizes))?;
                match devices.iter().copied().eq(0..devices.len() as i64) {
                    true => write!(f, "<=[{}]", devices.len())?,
                    false => f.write_str(&list(devices))?,
                }
                match subgroups[..] {
                    [] => {}
                    [Self::Replicated] => f.write_str(" last_tile_dim_replicate")?,
                    _ => write!(
                        f,
                        " last_tile_dims={{{}}}",
                        Vec::from_iter(subgroups.iter().map(Self::word)).join(", ")
                    )?,
                }
                f.write_str("}")
            }
            Self::Replicated | Self::Manual | Self::Unknown | Self::Unreduced => write!(f, "{{{}}}", self.word()),
        }
    }
}

impl From<&Tiling> for GspmdSharding {
    fn from(tiling: &Tiling) -> Self {
        if tiling.is_whole() {
            return Self::Replicated;
        }
        let copies = Some(tiling.copies() as i64).filter(|&copies| copies > 1);
        Self::Tiled {
            sizes: tiling.tiles.iter().copied().chain(copies).collect(),
            devices: tiling.holders.iter().map(|&device| device as i64).collect(),
            subgroups: copies.map(|_| Self::Replicated).into_iter().collect(),
        }
    }
}
