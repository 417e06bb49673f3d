//! `trefoil cluster init` and `trefoil cluster remove`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use itertools::Itertools;
use serde_json::json;
use tokio::time::timeout;
use tonic::{Response, Status};
use trefoil_console::escaped;
use trefoil_proto::address::{Address, Reachable};
use trefoil_proto::grpc::GrpcChannel;
use trefoil_proto::mesh::mesh_client::MeshClient;
use trefoil_proto::mesh::storage_status::Member;
use trefoil_proto::mesh::{InitRequest, RetireRequest};

use super::{ask, id};
use crate::admin::AdminClient;
use crate::admin::Report;
use crate::output::counted;

/// Longer than a broker itself waits for replicas to move.
const PATIENCE: Duration = Duration::from_secs(60);
/// Fewer digits could be a slip.
const MIN_ID_DIGITS: usize = 8;

pub async fn init(asked: &AdminClient) -> Result<Report> {
    let verb = match ask::status(asked).await?.storage {
        Some(_) => "already exists",
        None => "is founded",
    };
    let storage = call(asked, async |mut client| client.init(InitRequest {}).await).await?;
    let brokers = counted(storage.members.len() as u64, "broker");
    let cluster = id(storage.cluster);
    Ok((
        format!("Storage cluster {cluster} {verb}, with {brokers}.\n"),
        json!({"cluster": cluster, "brokers": storage.members.len()}),
    ))
}

pub async fn remove(asked: &AdminClient, name: &str) -> Result<Report> {
    let storage = ask::status(asked).await?.storage;
    let storage = storage
        .with_context(|| format!("the broker at {} is in no storage cluster", asked.address))?;
    let Member { store, address, .. } = find(&storage.members, name).await?;
    let request = RetireRequest { store: *store };
    call(asked, async |mut client| client.retire(request).await).await?;
    let (store, shown) = (id(*store), escaped(address));
    Ok((
        format!("Store {store} at {shown} is removed.\n"),
        json!({"store": store, "address": address}),
    ))
}

async fn find<'a>(members: &'a [Member], name: &str) -> Result<&'a Member> {
    let mut places = vec![name.to_owned()];
    if let Ok(address) = name.parse::<Address>() {
        let resolved = timeout(PATIENCE / 10, address.resolve()).await;
        places.extend((resolved.into_iter().flatten().flatten()).map(|at| at.to_string()));
    }
    let is_named = |member: &&Member| {
        let has_id =
            name.len() >= MIN_ID_DIGITS && id(member.store).starts_with(&name.to_lowercase());
        has_id || places.contains(&member.address)
    };
    let name = escaped(name);
    match members.iter().filter(is_named).collect::<Vec<_>>()[..] {
        [member] => Ok(member),
        [] => {
            let all = members.iter().map(|it| escaped(&it.address)).join(", ");
            bail!("{name} is not in the storage cluster, which has {all}")
        }
        ref several => {
            let ids = several.iter().map(|member| id(member.store)).join(", ");
            bail!("{name} could mean several stores; name one of {ids}")
        }
    }
}

async fn call<T>(
    target: &AdminClient,
    request: impl AsyncFnOnce(MeshClient<GrpcChannel>) -> Result<Response<T>, Status>,
) -> Result<T> {
    let asked = &target.address;
    let calling = async {
        let client = target.client().await?;
        match request(client.with_context(|| format!("{asked} closed the connection"))?).await {
            Ok(answer) => Ok(answer.into_inner()),
            Err(fault) => Err(target.failure(&fault)),
        }
    };
    target.within(PATIENCE, calling).await
}
