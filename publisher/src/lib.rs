//! Trefoil's publisher console.
