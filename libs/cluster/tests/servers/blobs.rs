use bytes::Bytes;
use futures::TryStreamExt;
use penstock_backend::NamespaceId;
use rand::rngs::StdRng;
use rand::{RngCore, SeedableRng};

use crate::in_new_environment;

const ONE: NamespaceId = NamespaceId(1);
const TWO: NamespaceId = NamespaceId(2);

#[tokio::test]
async fn blobs_of_one_part_and_of_several_come_back_from_s3() {
    in_new_environment(async |cluster, _| {
        let mut all = vec![0; 17 * 1024 * 1024];
        StdRng::seed_from_u64(1).fill_bytes(&mut all);
        for size in [0, 1000, all.len()] {
            let key = format!("sizes/{size}");
            let mut upload = cluster.blobs.upload(ONE, &key);
            for chunk in all[..size].chunks(100_000) {
                upload.write(Bytes::copy_from_slice(chunk)).await.unwrap();
            }
            assert!(cluster.blobs.download(ONE, &key).await.unwrap().is_none());
            upload.finish().await.unwrap();
            let (size_found, ranges) = cluster.blobs.download(ONE, &key).await.unwrap().unwrap();
            assert_eq!(size_found, size as u64);
            assert!(ranges.try_collect::<Vec<_>>().await.unwrap().concat() == all[..size]);
        }

        let mut upload = cluster.blobs.upload(ONE, "aborted");
        upload.write(all.into()).await.unwrap();
        upload.abort().await.unwrap();
        assert_eq!(cluster.blobs.get(ONE, "aborted").await.unwrap(), None);
    })
    .await;
}

#[tokio::test]
async fn deleting_a_namespace_on_s3_spares_the_others() {
    in_new_environment(async |cluster, _| {
        let blobs = &cluster.blobs;
        // More than one call deletes.
        let keys: Vec<_> = (0..120).map(|number| format!("{}/{number}", number % 7)).collect();
        for key in &keys {
            blobs.put(ONE, key, "one".into()).await.unwrap();
        }
        blobs.put(TWO, "a", "two".into()).await.unwrap();
        blobs.delete_namespace(ONE).await.unwrap();
        for key in &keys {
            assert_eq!(blobs.get(ONE, key).await.unwrap(), None);
        }
        assert_eq!(blobs.get(TWO, "a").await.unwrap().unwrap(), "two");
        for _ in 0..2 {
            blobs.delete(TWO, "a").await.unwrap();
        }
        assert_eq!(blobs.get(TWO, "a").await.unwrap(), None);
    })
    .await;
}
