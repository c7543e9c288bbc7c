//! One step of the pipeline, and when it runs.

use crate::hlo::{HloStage, Module};
use anyhow::{Error, Result};

type Work<'a> = Box<dyn Fn(&mut [Module]) -> Result<()> + 'a>;

/// A transformation at one position in the pipeline.
pub struct Pass<'a> {
    pub name: &'static str,
    pub work: Work<'a>,
    /// Whether `work` must see all the modules of an artifact at once. Otherwise it gets one at a time.
    pub is_joint: bool,
    /// Later passes or lowering count on what it leaves.
    pub is_needed: bool,
    pub is_available: bool,
    pub is_enabled: bool,
    pub is_for_control_flow: bool,
    pub is_for_devices: bool,
    /// What holds of the module from this pass on, if that is more than before.
    pub stage: HloStage,
}

/// What a pass returns: nothing, unless it can fail.
pub trait Outcome {
    fn into_result(self) -> Result<()>;
}

impl Outcome for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl<E: Into<Error>> Outcome for Result<(), E> {
    fn into_result(self) -> Result<()> {
        self.map_err(Into::into)
    }
}

/// A pass that only makes the result better, so that the user may disable it.
pub fn optional<'a, R: Outcome>(name: &'static str, work: impl Fn(&mut Module) -> R + 'a) -> Pass<'a> {
    let each = move |modules: &mut [Module]| modules.iter_mut().try_for_each(|module| work(module).into_result());
    Pass { is_joint: false, ..joint(name, each) }
}

/// An optional pass that decides for all the modules of an artifact together.
pub fn joint<'a, R: Outcome>(name: &'static str, work: impl Fn(&mut [Module]) -> R + 'a) -> Pass<'a> {
    Pass {
        name,
        work: Box::new(move |modules| work(modules).into_result()),
        is_joint: true,
        is_needed: false,
        is_available: true,
        is_enabled: true,
        is_for_control_flow: false,
        is_for_devices: false,
        stage: HloStage::Imported,
    }
}

/// A pass that later ones or lowering cannot do without.
pub fn needed<'a, R: Outcome>(name: &'static str, work: impl Fn(&mut Module) -> R + 'a) -> Pass<'a> {
    Pass { is_needed: true, ..optional(name, work) }
}

/// What a watcher is told before each pass runs.
#[derive(Clone, Copy)]
pub struct NextPass<'a> {
    pub name: &'static str,
    pub module: &'a Module,
}

impl Pass<'_> {
    /// Otherwise it cannot run at all, as on the other target.
    pub fn only_if(self, is_available: bool) -> Self {
        Self { is_available, ..self }
    }

    /// Otherwise it runs only where `opt --passes` names it.
    pub fn enabled_by(self, is_enabled: bool) -> Self {
        Self { is_enabled, ..self }
    }

    /// Skipped if the module has no loop or branch on reaching the first such pass.
    pub fn with_control_flow(self) -> Self {
        Self { is_for_control_flow: true, ..self }
    }

    /// Skipped if the module is for one device.
    pub fn with_devices(self) -> Self {
        Self { is_for_devices: true, ..self }
    }

    /// The verifier holds this pass, and all that follow it, to the promises of `stage`.
    pub fn reaching(self, stage: HloStage) -> Self {
        Self { stage, ..self }
    }
}
