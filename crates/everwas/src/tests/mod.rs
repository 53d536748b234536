//! Commands on a disk that fails, or on which another command cuts in, at each of their storage
//! calls in turn.

mod faults;
mod faulty;
mod log_replay;
mod queries;
mod races;
mod scene;
