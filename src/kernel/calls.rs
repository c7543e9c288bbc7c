//! CPU kernels that are made of other kernels. The callees share one workspace.

use super::*;
use crate::index::Expr;

impl Builder {
    /// Runs all the tasks of a kernel. `workspace` must be as large as it needs.
    pub fn call_tasks(&mut self, kernel: Kernel, arguments: Vec<BufferId>, workspace: BufferId) {
        self.repeat(kernel.tasks as i64, |b, task| b.call(kernel, arguments, &task, workspace));
    }

    /// Has the tasks of all the kernels as its own. They take the same arguments as it does.
    pub fn call_side_by_side(&mut self, kernels: Vec<Kernel>) {
        let arguments: Vec<BufferId> = (0..self.kernel.arguments.len() as u32).map(BufferId).collect();
        let workspace = self.workspace_for(kernels.iter());
        let mut task = self.tasks(kernels.iter().map(|kernel| kernel.tasks as i64).sum());
        for kernel in kernels {
            let count = kernel.tasks as i64;
            let is_its_task = self.is_within(&task, count);
            self.when(is_its_task, |b| b.call(kernel, arguments.clone(), &task, workspace));
            task = task - count;
        }
    }

    fn workspace_for<'k>(&mut self, kernels: impl Iterator<Item = &'k Kernel>) -> BufferId {
        self.local(Prim::I8, kernels.map(|kernel| kernel.workspace_bytes as i64).max().unwrap_or(0))
    }

    fn call(&mut self, kernel: Kernel, arguments: Vec<BufferId>, task: &Expr, workspace: BufferId) {
        let call = Call { callee: self.kernel.callees.len(), arguments, task: self.index_value(task), workspace };
        self.kernel.callees.push(kernel);
        self.push(Statement::Call(Box::new(call)));
    }
}
