//! Trefoil is a publish/subscribe network.
