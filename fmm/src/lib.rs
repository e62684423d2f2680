//! Gravity by the fast multipole method, on GPUs and CPUs.
