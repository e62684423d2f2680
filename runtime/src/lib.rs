//! GPU kernel launches and copies as futures.
