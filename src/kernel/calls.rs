//! Kernels that are made of other kernels. The callees share one workspace.

use super::*;
use crate::index::Expr;
use std::collections::BTreeSet;

impl Builder {
    /// Runs all the tasks of a kernel. `workspace` must be as large as it needs.
    pub fn call_tasks(&mut self, kernel: Kernel, arguments: Vec<BufferId>, workspace: BufferId) {
        self.repeat(kernel.tasks as i64, |b, task| b.call(kernel, arguments, &task, workspace));
    }

    /// Runs the kernels one after another, in a single task.
    pub fn call_in_turn(&mut self, calls: Vec<(Kernel, Vec<BufferId>)>) {
        let workspace = self.workspace_for(calls.iter().map(|(kernel, _)| kernel));
        calls.into_iter().for_each(|(kernel, arguments)| self.call_tasks(kernel, arguments, workspace));
    }

    /// Has the tasks of all the kernels as its own, each kernel divided as it would be alone.
    pub fn call_side_by_side(&mut self, calls: Vec<(Kernel, Vec<BufferId>)>) {
        let kernels = || calls.iter().map(|(kernel, _)| kernel);
        let workspace = self.workspace_for(kernels());
        let thread_counts = BTreeSet::from_iter(kernels().flat_map(Kernel::divisions).map(|division| division.threads));
        // For each of those counts, the kernel's first task and how many it has.
        let tasks_of = |kernel: &Kernel| -> (Vec<i64>, Vec<i64>) {
            let taken = |&threads: &u64| {
                let suitable = kernel.divisions().take_while(|division| division.threads <= threads);
                let (place, division) = suitable.enumerate().last().expect("a division for one thread");
                (Division::first_task(place), division.tasks as i64)
            };
            thread_counts.iter().map(taken).unzip()
        };
        let tables = Vec::from_iter(kernels().map(tasks_of));
        let division = |(place, &threads): (usize, &u64)| Division {
            threads,
            tasks: tables.iter().map(|(_, counts)| counts[place] as u64).sum(),
        };
        let task = self.divided_tasks(&Vec::from_iter(thread_counts.iter().enumerate().map(division)));
        let mut number = task.number;
        for ((kernel, arguments), (firsts, counts)) in calls.into_iter().zip(tables) {
            let (first, count) = (self.look_up(firsts, &task.division), self.look_up(counts, &task.division));
            let (own, limit) = (self.index_value(&number), self.index_value(&count));
            let is_its_task = self.compare(Predicate::ULt, own, limit);
            self.when(is_its_task, |b| b.call(kernel, arguments, &(first + &number), workspace));
            number = number - count;
        }
    }

    fn workspace_for<'k>(&mut self, kernels: impl Iterator<Item = &'k Kernel>) -> BufferId {
        self.local(Prim::I8, kernels.map(|kernel| kernel.workspace_bytes as i64).max().unwrap_or(0))
    }

    fn call(&mut self, kernel: Kernel, arguments: Vec<BufferId>, task: &Expr, workspace: BufferId) {
        let (callee, task) = (self.kernel.callees.len(), self.index_value(task));
        self.kernel.callees.push(kernel);
        let call = Call { callee, arguments, alternatives: Vec::new(), task, thread: None, workspace };
        self.push(Statement::Call(Box::new(call)));
    }

    /// GPU: runs the thread of a kernel that has these coordinates, on the arguments in `instances[instance]`.
    pub fn call_in_thread(
        &mut self,
        kernel: Kernel,
        mut instances: Vec<Vec<BufferId>>,
        instance: &Expr,
        coordinates: [&Expr; 2],
        workspace: BufferId,
    ) {
        let alternative =
            |(arguments, number): (Vec<BufferId>, i64)| (self.is_within(&(instance - number), 1), arguments);
        let alternatives = instances.drain(1..).zip(1..).map(alternative).collect();
        let [task, thread] = coordinates.map(|coordinate| self.index_value(coordinate));
        let (callee, arguments) = (self.kernel.callees.len(), instances.remove(0));
        self.kernel.callees.push(kernel);
        let call = Call { callee, arguments, alternatives, task, thread: Some(thread), workspace };
        self.push(Statement::Call(Box::new(call)));
    }
}
