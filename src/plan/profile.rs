//! The marks that `--emit=profile` puts between steps. A mark is a custom call that tells the runtime which site starts.

use crate::artifact::{Argument, CustomCall, PROFILE_SYMBOL, Site, Step};

/// Adds a site, and gives the step that says that it starts.
pub fn mark(sites: &mut Vec<Site>, site: Site) -> Step {
    let number = sites.len() as u32;
    sites.push(site);
    Step::CustomCall(Box::new(CustomCall {
        symbol: PROFILE_SYMBOL.into(),
        returns_status: true,
        opaque: Some(number.to_le_bytes().into()),
        operands: Vec::new(),
        result: Argument::Tuple(Vec::new()),
    }))
}

pub fn is_mark(step: &Step) -> bool {
    let Step::CustomCall(call) = step else { return false };
    call.symbol == PROFILE_SYMBOL && call.operands.is_empty() && call.result == Argument::Tuple(Vec::new())
}
