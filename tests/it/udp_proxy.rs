//! A seeded proxy on loopback that loses, doubles and reorders datagrams.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::UdpSocket;
use tokio::task::JoinSet;
use trefoil_client::Endpoint;

use crate::harness::{Server, local};

/// It stops when it is dropped.
pub struct LossyProxy {
    pub address: String,
    weather: Arc<Weather>,
    _task: JoinSet<()>,
}

struct Weather {
    random: Mutex<fastrand::Rng>,
    loss_percent: AtomicU32,
    longest: AtomicUsize,
}

impl LossyProxy {
    /// Each way it loses 20% of the datagrams, doubles 10%, and delays 20% behind later ones.
    pub async fn start(server: &Server, seed: u64) -> Self {
        let front = Arc::new(UdpSocket::bind(local(0)).await.unwrap());
        let weather = Arc::new(Weather {
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            loss_percent: 20.into(),
            longest: 0.into(),
        });
        let (address, mut task) = (front.local_addr().unwrap().to_string(), JoinSet::new());
        task.spawn(relay(front, server.address(), weather.clone()));
        Self {
            address,
            weather,
            _task: task,
        }
    }

    pub fn endpoint(&self) -> Endpoint {
        Endpoint::udp(self.address.parse().unwrap())
    }

    pub fn lose(&self, percent: u32) {
        self.weather.loss_percent.store(percent, Relaxed);
    }

    /// The size of the longest datagram so far.
    pub fn longest(&self) -> usize {
        self.weather.longest.load(Relaxed)
    }
}

async fn relay(front: Arc<UdpSocket>, server: String, weather: Arc<Weather>) {
    let (mut backs, mut tasks, mut buffer) = (HashMap::new(), JoinSet::new(), vec![0; 1 << 16]);
    while let Ok((length, client)) = front.recv_from(&mut buffer).await {
        let back = backs.entry(client).or_insert_with(|| {
            let back = std::net::UdpSocket::bind(local(0)).unwrap();
            back.set_nonblocking(true).unwrap();
            let back = Arc::new(UdpSocket::from_std(back).unwrap());
            let (socket, front, weather) = (back.clone(), front.clone(), weather.clone());
            tasks.spawn(async move {
                let mut buffer = vec![0; 1 << 16];
                while let Ok(length) = socket.recv(&mut buffer).await {
                    weather
                        .carry(&front, &buffer[..length], client.to_string())
                        .await;
                }
            });
            back
        });
        weather.carry(back, &buffer[..length], server.clone()).await;
    }
}

impl Weather {
    async fn carry(&self, socket: &Arc<UdpSocket>, datagram: &[u8], to: String) {
        self.longest.fetch_max(datagram.len(), Relaxed);
        let roll = || self.random.lock().unwrap().u32(..100);
        if roll() < self.loss_percent.load(Relaxed) {
            return;
        }
        for _ in 0..1 + u32::from(roll() < 10) {
            let delay_ms = roll();
            if delay_ms >= 20 {
                let _ = socket.send_to(datagram, &to).await;
                continue;
            }
            let (socket, datagram, to) = (socket.clone(), datagram.to_vec(), to.clone());
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(delay_ms.into())).await;
                let _ = socket.send_to(&datagram, to).await;
            });
        }
    }
}
