//! CPU kernels whose work is divided into tasks in one of several ways, chosen by the number of threads in a call.

use super::*;
use crate::index::Expr;

/// One task of such a kernel.
pub struct DividedTask {
    /// The place of its division among the kernel's.
    pub division: Expr,
    /// Its number within that division.
    pub number: Expr,
}

impl Kernel {
    /// All its divisions, starting with that of [`Self::tasks`].
    pub fn divisions(&self) -> impl Iterator<Item = Division> {
        [Division { threads: 1, tasks: self.tasks }].into_iter().chain(self.finer_divisions.iter().copied())
    }
}

impl Builder {
    /// Offers `divisions`, in ascending order of threads from 1; returns which task this is.
    pub fn divided_tasks(&mut self, divisions: &[Division]) -> DividedTask {
        let (first, finer) = divisions.split_first().expect("a division");
        if finer.is_empty() {
            return DividedTask { division: 0.into(), number: self.tasks(first.tasks as i64) };
        }
        debug_assert!(first.threads == 1 && first.tasks > 1, "a kernel of one task is called without the pool");
        (self.kernel.tasks, self.kernel.finer_divisions) = (first.tasks, finer.to_vec());
        let task = self.coordinate(Coordinate::Task, Division::first_task(divisions.len()));
        let most = divisions.iter().map(|division| division.tasks).fold(0, u64::max);
        let number = self.assume_within(&task.modulo(Division::first_task(1)), most as i64);
        DividedTask { division: task.floor_div(Division::first_task(1)), number }
    }

    /// The entry of `table` at a scalar index.
    pub fn look_up(&mut self, table: Vec<i64>, index: &Expr) -> Expr {
        let (low, high) = table.iter().fold((i64::MAX, i64::MIN), |(low, high), &it| (low.min(it), high.max(it)));
        if low == high {
            return low.into();
        }
        let index = self.index_value(index);
        let entry = self.pure(Node::Table(table, index), Type { prim: Prim::I64, lanes: 1 });
        self.as_index(entry, low, high)
    }
}
