//! Trefoil's directory, through which brokers and clients find brokers.
