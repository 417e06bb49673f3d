//! The Trefoil broker, as a library.
