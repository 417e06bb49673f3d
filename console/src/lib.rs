//! What Trefoil's publisher and subscriber consoles share.
