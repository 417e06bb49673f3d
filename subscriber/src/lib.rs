//! Trefoil's subscriber console.
