// The few figures that the analysis needs. They are quoted from docs/performance.md.

Three Trefoil brokers carry 5.5 million messages of 100 B a second from one broker to another, 4.8 times as many as a NATS cluster of three, and make 3.9 times as many
deliveries to ten subscribers. `docs/performance.md` has all the figures and their method. Servers and load generator shared two virtual cores and talked over
loopback, so the figures compare the processor time that each system spends. They do not predict a real network, where the wire may be the limit, or a machine with many cores.
