//! Octo-Tiger's keys and problems that have no counterpart here, and what becomes of each.

use clap::{Arg, ArgAction};

use super::values::switch;

/// Keys that change nothing here, so that a file which sets them still runs.
pub struct Ignored {
    pub reason: &'static str,
    keys: &'static str,
}

impl Ignored {
    pub fn keys(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.keys.split_whitespace()
    }
}

pub const IGNORED: &[Ignored] = &[
    Ignored {
        reason: "only for Octo-Tiger's internals or output",
        keys: "amr_boundary_kernel_type amrbnd_order angmom bench cuda_buffer_capacity
               cuda_streams_per_gpu disable_diagnostics dt_max experiment future_wait_time
               hydro_device_kernel_type hydro_host_kernel_type idle_rates input_file
               monopole_device_kernel_type
               monopole_host_kernel_type multipole_device_kernel_type multipole_host_kernel_type
               old_amrbnd optimize_local_communication polling-threads
               print_times_per_timestep root_node_on_device silo_num_groups silo_offset_x
               silo_offset_y silo_offset_z",
    },
    Ignored {
        reason: "no effect without hydro or radiation",
        keys: "X Z atomic_mass atomic_number cdisc_detect cfl clight_retard code_to_cm code_to_g
               code_to_s correct_am_hydro driving_time dual_energy_sw1 dual_energy_sw2
               entropy_driving_time hard_dt ipr_eint_floor ipr_nr_maxiter ipr_nr_tol ipr_test
               n_species odt rad_implicit rho_floor stop_time tau_floor",
    },
    Ignored {
        reason: "only for other problems",
        keys: "accretor_refine core_refine donor_refine eblast0 extra_regrid grad_rho_refine
               moving_star_xvelocity moving_star_yvelocity moving_star_zvelocity ngrids
               refinement_floor rotating_star_amr rotating_star_x scf_output_frequency
               scf_rho_floor sod_gamma sod_phi sod_pl sod_pr sod_rhol sod_rhor sod_theta star_alpha
               star_dr star_egas_out star_n star_rho_center star_rho_out star_rmax star_xcenter
               star_ycenter star_zcenter",
    },
];

/// Keys that an input file may repeat, with one value for each species.
pub const LISTS: [&str; 4] = ["X", "Z", "atomic_mass", "atomic_number"];

/// A key that asks for something we lack.
pub struct Refused {
    pub key: &'static str,
    /// The value with which it asks for nothing, if there is one.
    pub neutral: Option<&'static str>,
    pub needs: &'static str,
}

impl Refused {
    const fn always(key: &'static str, needs: &'static str) -> Self {
        let neutral = None;
        Self { key, neutral, needs }
    }

    const fn unless(key: &'static str, neutral: &'static str, needs: &'static str) -> Self {
        let neutral = Some(neutral);
        Self { key, neutral, needs }
    }

    pub fn accepts(&self, value: &str) -> bool {
        match self.neutral {
            None => false,
            Some("off") => switch(value) == Ok(false),
            Some("0") => value.parse() == Ok(0.0),
            Some(word) => value.eq_ignore_ascii_case(word),
        }
    }
}

pub const REFUSED: &[Refused] = &[
    Refused::unless("radiation", "off", RADIATION),
    Refused::unless("eos", "ideal", "a non-ideal equation of state"),
    Refused::unless("omega", "0", "a rotating frame"),
    Refused::unless("inflow_bc", "off", "inflow boundaries"),
    Refused::unless("reflect_bc", "off", "reflecting boundaries"),
    Refused::unless("v1309", "off", BINARIES),
    Refused::unless("driving_rate", "0", BINARIES),
    Refused::unless("entropy_driving_rate", "0", BINARIES),
    Refused::always("restart_filename", "restarts from checkpoints"),
    Refused::unless("rewrite_silo", "off", "Silo output"),
    Refused::always("output", "named Silo dumps (results go to `datadir`)"),
    Refused::always("config_file", "nested input files (use `tigerlily run FILE`)"),
    Refused::always("cpu_share", "a fixed share for the CPU (see `spill`)"),
];

pub const HYDRO: &str = "hydrodynamics";
const RADIATION: &str = "radiation transport";
const BINARIES: &str = "binary-star set-ups";

/// Octo-Tiger's other problems, with what each needs.
pub const MISSING_PROBLEMS: &[(&str, &str)] = &[
    ("sod", HYDRO),
    ("blast", HYDRO),
    ("star", HYDRO),
    ("moving_star", HYDRO),
    ("rotating_star", HYDRO),
    ("advection", HYDRO),
    ("amr_test", "the ghost-cell interpolation of hydrodynamics"),
    ("dwd", "hydrodynamics and binary-star set-ups"),
    ("marshak", RADIATION),
    ("radiation_test", RADIATION),
    ("radiation_diffusion", RADIATION),
    ("radiation_coupling", RADIATION),
];

/// These keys as flags, so that the command line treats them as input files do.
pub fn hidden_arguments() -> impl Iterator<Item = Arg> {
    let ignored = IGNORED.iter().flat_map(Ignored::keys);
    let refused = REFUSED.iter().map(|refused| refused.key);
    ignored.chain(refused).map(|key| {
        Arg::new(key)
            .long(key)
            .hide(true)
            .action(ArgAction::Append)
            .num_args(0..=1)
            .default_missing_value("on")
            .allow_negative_numbers(true)
    })
}
