//! The operator's calls about the storage cluster.

use tonic::Status;
use trefoil_proto::mesh::{StorageStatus, storage_status};
use trefoil_store::{Error, Store, StoreId};

use super::LocalBroker;

pub fn report(member: &LocalBroker) -> Option<StorageStatus> {
    let cluster = member.stored.store()?.cluster()?;
    let members = cluster.members.iter().map(|member| storage_status::Member {
        store: member.id.0,
        address: member.address.to_string(),
        is_up: member.is_up,
        is_leaving: member.is_leaving,
    });
    let shards = cluster.shards.iter().map(|shard| storage_status::Shard {
        leader: shard.leader.map(|store| store.0),
        replicas: shard.replicas.iter().map(|store| store.0).collect(),
        is_moving: shard.is_moving,
    });
    Some(StorageStatus {
        cluster: cluster.id,
        members: members.collect(),
        shards: shards.collect(),
    })
}

pub async fn init(member: &LocalBroker) -> Result<StorageStatus, Status> {
    store(member)?.init().await.map_err(refusal)?;
    report(member).ok_or_else(|| Status::unavailable("the broker is stopping"))
}

pub async fn retire(member: &LocalBroker, id: u64) -> Result<(), Status> {
    store(member)?.retire(StoreId(id)).await.map_err(refusal)
}

fn store(member: &LocalBroker) -> Result<&Store, Status> {
    let store = member.stored.store();
    store.ok_or_else(|| Status::failed_precondition("this broker was given no data folder"))
}

fn refusal(error: Error) -> Status {
    match error {
        Error::Invalid(why) => Status::failed_precondition(why),
        other => Status::unavailable(other.to_string()),
    }
}
