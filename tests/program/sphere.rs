//! `run` gets the right answers for the solid sphere, on any device.

use serde_json::Value;

use crate::sandbox::Sandbox;

fn errors(summary: &Value) -> [f64; 2] {
    ["phi", "g"].map(|field| summary["errors"][field].as_f64().unwrap())
}

#[test]
fn the_example_matches_the_analytic_sphere() {
    let sandbox = Sandbox::new();
    let printed = sandbox.succeeds("run sphere.ini");
    let summary = sandbox.summary("runs/solid_sphere-001");
    assert_eq!(printed.stderr, "");
    assert_eq!(printed.stdout.lines().filter(|line| line.starts_with("device")).count(), 1);
    assert_eq!(summary["leaves"], 288);
    assert_eq!(summary["subgrids"], 329);
    assert_eq!(summary["steps"], 1);
    assert!((summary["mass"].as_f64().unwrap() - 1.0).abs() < 1e-4);

    // A direct sum over these cells has errors of 1.7e-3 and 6.5e-3. The solver may add 6e-4 to g.
    let [phi, g] = errors(&summary);
    assert!((1.5e-3..1.9e-3).contains(&phi) && (5.9e-3..7.1e-3).contains(&g), "{phi} {g}");
    assert!(printed.stdout.contains(&format!("phi {phi:.3e}, g {g:.3e}")), "{}", printed.stdout);
}

#[test]
fn a_finer_grid_has_octo_tigers_leaves_and_a_smaller_error() {
    let summary = Sandbox::new().run("small.ini --max_level=4 --disable_output");
    assert_eq!(summary["leaves"], 1464);
    let [phi, g] = errors(&summary);
    assert!(phi < 6e-4 && g < 2.5e-3, "{phi} {g}");
}

#[test]
fn levels_can_be_forced_everywhere() {
    let sandbox = Sandbox::new();
    for (flags, leaves) in [
        ("--max_level=0", 1),
        ("--max_level=3 --unigrid", 512),
        ("--max_level=3 --xscale=8 --min_level=2 --solid_sphere_radius=4", 64 + 8 * 7),
    ] {
        assert_eq!(sandbox.run(&format!("small.ini {flags}"))["leaves"], leaves, "{flags}");
    }
}

#[test]
fn the_same_bits_come_from_any_device_thread_count_or_number_of_solves() {
    let sandbox = Sandbox::new();
    let outcome = |flags: &str| {
        let summary = sandbox.run(&format!("sphere.ini {flags}"));
        let figures = ["state_hash", "mass", "errors"].map(|key| summary[key].clone());
        (figures, sandbox.read("latest/plt00000/Level_2/Cell_D_00000"))
    };
    let expected = outcome("--device=cpu --threads=1 --stop_step=0");
    for flags in [
        "--device=cpu --threads=3 --stop_step=2",
        "--device=sim --executors_per_gpu=3",
        "--device=sim --gpus=0,0 --spill=BUSY --max_gpu_executor_queue_length=1024",
    ] {
        assert!(outcome(flags) == expected, "{flags}");
    }
    for flags in ["--theta=0.5", "--correct_am_grav=off"] {
        assert_ne!(outcome(flags).0[0], expected.0[0], "{flags}");
    }
}

#[test]
fn the_pool_options_decide_where_launches_go() {
    let sandbox = Sandbox::new();
    let launches = |flags: &str| -> Vec<u64> {
        let summary = sandbox.run(&format!("sphere.ini --device=sim --spill=never {flags}"));
        summary["work"]
            .as_array()
            .unwrap()
            .iter()
            .map(|work| work["launches"].as_u64().unwrap())
            .collect()
    };
    let (three, fused, unfused) =
        (launches("--number_gpus=3"), launches(""), launches("--max_kernels_fused=1"));
    assert!(three.iter().map(|&count| count > 0).eq([true, true, true, false]), "{three:?}");
    assert!(unfused[0] > 4 * fused[0], "{unfused:?} {fused:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_the_cpus_state_hash() {
    let sandbox = Sandbox::new();
    for flags in ["--theta=0.34", "--theta=0.5 --max_level=4 --gpus=0,0"] {
        let [cpu, cuda] = ["cpu", "cuda"]
            .map(|device| sandbox.run(&format!("sphere.ini {flags} --device={device}")));
        assert_eq!(cuda["state_hash"], cpu["state_hash"], "{flags}");
        assert_ne!(cuda["work"][0]["device"], cpu["work"][0]["device"]);
    }
}

#[test]
fn interaction_lists_agree_with_the_stencil() {
    let sandbox = Sandbox::new();
    let [stencil, list] = ["stencil", "LIST"]
        .map(|kernel| errors(&sandbox.run(&format!("small.ini --gravity_kernel={kernel}"))));
    assert!((0..2).all(|i| (list[i] / stencil[i] - 1.0).abs() < 1e-9), "{list:?} {stencil:?}");
}

#[test]
fn relative_errors_do_not_depend_on_the_units() {
    let sandbox = Sandbox::new();
    let in_units = |length: f64, mass: f64| {
        errors(&sandbox.run(&format!(
            "small.ini --max_level=2 --unigrid --solid_sphere_rho_min=0 --xscale={length:e} \
             --solid_sphere_radius={:e} --solid_sphere_xcenter {:e} --solid_sphere_mass={mass:e}",
            0.51 * length,
            -0.2 * length,
        )))
    };
    let expected = in_units(1.0, 1.0);
    for (length, mass) in [(1e30, 1e60), (1e30, 1e-60), (2e-20, 1e60), (2e-20, 1e-60)] {
        let found = in_units(length, mass);
        let agree = (0..2).all(|i| (found[i] / expected[i] - 1.0).abs() < 1e-6);
        assert!(agree, "length {length:e}, mass {mass:e}: {found:?}, not {expected:?}");
    }
}

#[test]
fn a_sphere_that_the_box_cuts_gets_a_warning() {
    let printed = Sandbox::new().succeeds("run small.ini --solid_sphere_xcenter=1");
    assert!(printed.stderr.contains("the grid holds a mass of 5.0"), "{}", printed.stderr);
}
