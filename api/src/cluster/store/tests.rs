use object_store::memory::InMemory;
use offshoot::{Config, Runtime, Tag};

use super::parcels::{Upload, layer_path};
use super::*;

fn tag(name: &str) -> Tag {
    name.parse().unwrap()
}

async fn upload(store: &Store, layers: &[&str]) -> Upload {
    let state = State::of_layers(layers);
    let _protection = store.protect(&state.layers).await.unwrap();
    for layer in layers {
        store.objects.put(&layer_path(layer), "blob".into()).await.unwrap();
    }
    Upload { state, _protection }
}

async fn layers_after_a_sweep(store: &Store) -> Vec<String> {
    // The lists of finished uploads are removed by tasks, which this lets run.
    tokio::task::yield_now().await;
    store.sweep().await.unwrap();
    let layers = store.list("layers").await.unwrap().into_iter();
    layers.map(|it| it.location.filename().unwrap().into()).collect()
}

#[tokio::test]
async fn a_sweep_keeps_the_layers_of_snapshots_sandboxes_uploads_and_tenants() {
    let store = Store::over(Arc::new(InMemory::new()));
    let tenant = store.of_tenant("uid");
    store.put_tag(&tag("a"), 1, upload(&store, &["base", "replaced"]).await).await.unwrap();
    store.put_tag(&tag("a"), 2, upload(&store, &["base", "new"]).await).await.unwrap();
    store.put_tag(&tag("b"), 1, upload(&store, &["base", "deleted"]).await).await.unwrap();
    store.delete_tag(&tag("b"), 1).await.unwrap();
    tenant.put_tag(&tag("a"), 1, upload(&tenant, &["theirs"]).await).await.unwrap();
    let entry =
        Entry { state: Some(upload(&store, &["sandbox"]).await.state), ..Entry::held_by("n") };
    assert!(
        store.put_sandbox("sb-1", entry, store.sandbox("sb-1").await.unwrap().1).await.unwrap()
    );
    let unfinished = upload(&store, &["unfinished"]).await;

    assert_eq!(layers_after_a_sweep(&store).await, ["base", "new", "sandbox", "unfinished"]);
    drop(unfinished);
    assert_eq!(layers_after_a_sweep(&store).await, ["base", "new", "sandbox"]);
    assert_eq!(layers_after_a_sweep(&tenant).await, ["theirs"]);
    assert_eq!(store.tenants().await.unwrap(), ["uid"]);
}

#[tokio::test]
async fn an_upload_does_not_count_on_a_layer_that_a_sweep_has_listed() {
    let store = Store::over(Arc::new(InMemory::new()));
    store.objects.put(&"sweeps/1".into(), encode(&["layers/old"])).await.unwrap();

    assert!(store.protect(&["sha256:old".into()]).await.err().unwrap().message.contains("deleted"));
    assert!(store.protect(&["sha256:other".into()]).await.is_ok());
}

#[tokio::test]
async fn a_late_upload_does_not_undo_a_deletion_and_a_new_snapshot_does() {
    let store = Store::over(Arc::new(InMemory::new()));
    let now = async || store.tag(&tag("a")).await.unwrap().map(|it| (it.revision, it.is_deleted));
    store.delete_tag(&tag("a"), 9).await.unwrap();

    store.put_tag(&tag("a"), 9, upload(&store, &[]).await).await.unwrap();
    assert_eq!(now().await, Some((9, true)));
    store.put_tag(&tag("a"), 10, upload(&store, &[]).await).await.unwrap();
    assert_eq!(now().await, Some((10, false)));
    assert_eq!(store.list("tags").await.unwrap().len(), 1);
}

#[tokio::test]
async fn of_two_writes_after_the_same_read_only_the_first_holds() {
    let store = Store::over(Arc::new(InMemory::new()));
    store.ensure_conditional_writes().await.unwrap();
    for round in ["made", "changed"] {
        let (first, second) =
            (store.sandbox("sb-1").await.unwrap(), store.sandbox("sb-1").await.unwrap());

        assert!(store.put_sandbox("sb-1", Entry::held_by(round), first.1).await.unwrap());
        assert!(!store.put_sandbox("sb-1", Entry::held_by("late"), second.1).await.unwrap());
        assert_eq!(store.holders().await.unwrap()["sb-1"].node, round);
    }
}

#[test]
fn a_store_that_is_not_a_bucket_or_a_folder_is_refused_with_the_cause() {
    let cause = |text: &str| text.parse::<StoreAddress>().err().unwrap();

    assert!(cause("gs://bucket").contains("s3://BUCKET/PREFIX"));
    assert!(cause("file:///no/such/folder").contains("not a folder"));
}

#[tokio::test]
async fn the_entries_of_format_1_give_parcels_whose_lines_a_node_reads() {
    let (store, home) = (Store::over(Arc::new(InMemory::new())), tempfile::tempdir().unwrap());
    let runtime = Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap();
    let sandbox = include_str!("../../../tests/fixtures/store-sandbox-v1.json");
    let snapshot = include_str!("../../../tests/fixtures/store-snapshot-v1.json");
    store.objects.put(&"sandboxes/sb-1".into(), sandbox.into()).await.unwrap();
    store.objects.put(&"tags/sample/1".into(), snapshot.into()).await.unwrap();

    let sandbox = store.sandbox("sb-1").await.unwrap().0.unwrap().state.unwrap();
    let snapshot = store.state_of_tag(&tag("sample"), 1).await.unwrap().unwrap();

    assert_eq!(store.holders().await.unwrap()["sb-1"].node, "a");
    assert!(sandbox.can_start() && sandbox.snapshot_tag().unwrap() == tag("tiny"));
    for state in [sandbox, snapshot] {
        let mut parcel = store.put_together(&state, None, Default::default()).unwrap();
        // Its packs are for one CPU, so the node gets only the line, and must then miss them.
        let line = parcel.next().await.unwrap().unwrap();
        let error = runtime.as_node().take_in(std::io::Cursor::new(line)).await.unwrap_err();
        assert!(error.to_string().contains("not an Offshoot pack"), "{error}");
    }
}
