//! What the targets in `fuzz/` do with their bytes. Each says whether they were accepted, and none may panic.

use crate::artifact::{Artifact, TargetManifest, reseal};
use crate::hlo;
use crate::import::{self, ImportOptions, Source};
use crate::options::{FlagSettings, Flags};
use crate::runtime::loader::Image;
use crate::{driver, runtime};

/// A module in any form. What is accepted must be valid, and must print as something that is accepted.
pub fn module(bytes: &[u8]) -> bool {
    let parse =
        |source: &Source| import::parse(source, &ImportOptions { only_verifies: true, ..ImportOptions::default() });
    let source = Source::new("input", bytes.to_vec());
    let Ok(module) = parse(&source).map_err(|faults| source.render(&faults, false)) else { return false };
    hlo::verify(&module).expect("a valid module");
    let text = hlo::print(&module);
    if let Err(faults) = parse(&Source::new("printed", text.clone().into_bytes())) {
        panic!("{faults}\n{text}");
    }
    import::to_proto(&module);
    true
}

/// With its checksum put right, or hardly any would be read further.
pub fn manifest(bytes: &[u8]) -> bool {
    let Ok(manifest) = reseal(bytes) else { return false };
    if let TargetManifest::Cuda(cuda) = &manifest.target {
        for build in &cuda.builds {
            runtime::cuda::check::program(&manifest, build, 1 << 10, manifest.device_count().unwrap_or(1)).ok();
        }
    }
    manifest.entries.iter().for_each(|entry| drop(entry.global_signature()));
    let inspection = driver::Inspection::of_artifact(Artifact::new(manifest, Default::default()));
    drop((inspection.to_string(), inspection.json()));
    true
}

/// None of the object's code is run.
pub fn object(bytes: &[u8]) -> bool {
    Image::load(bytes, |_| Ok(0x1000)).map(Image::discard).is_ok()
}

/// The value of `XLA_FLAGS`, unless it would name a file.
pub fn flags(bytes: &[u8]) -> bool {
    let Some(text) = str::from_utf8(bytes).ok().filter(|text| !FlagSettings::names_a_file(text)) else { return false };
    FlagSettings::from_variable(text).and_then(|settings| settings.apply(&mut Flags::default())).is_ok()
}

#[test]
fn each_target_accepts_a_sound_input_and_survives_its_damage() {
    let read = |name: &str| std::fs::read(format!("{}/testdata/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut random = fastrand::Rng::with_seed(7);
    let mut survives = |target: fn(&[u8]) -> bool, sound: Vec<u8>| {
        assert!(target(&sound));
        let is_refused = |_: &u32| {
            let mut damaged = sound.clone();
            for _ in 0..3 {
                let [from, to] = [(); 2].map(|()| random.usize(..sound.len()));
                damaged[to] = sound[from];
            }
            !target(&damaged)
        };
        assert!((0..200).filter(is_refused).count() > 0);
    };
    survives(module, read("compatibility/1/step.hlo"));
    survives(module, read("sharded/gradient_mean.mlir"));
    survives(manifest, read("compatibility/1/cuda/manifest.json"));
    survives(object, read(&format!("compatibility/1/{}/step.o", std::env::consts::ARCH)));
    survives(flags, br#"--xla_gpu_autotune_level=3 --xla_disable_hlo_passes="simplify,fuse""#.into());
}
