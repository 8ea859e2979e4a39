//! Gives a part of a read a task of its own, and so a core.

use futures::stream::BoxStream;
use futures::{Stream, StreamExt, stream};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Starts at once, and keeps one item ready. Dropping it stops the task.
pub(crate) fn read_ahead<T: Send + 'static>(
    items: impl Stream<Item = T> + Send + 'static,
) -> BoxStream<'static, T> {
    let (sender, receiver) = mpsc::channel(1);
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut items = std::pin::pin!(items);
        while let Ok(room) = sender.reserve().await
            && let Some(item) = items.next().await
        {
            room.send(item);
        }
    }));
    let next = |(mut receiver, task): (mpsc::Receiver<T>, AbortOnDropHandle<()>)| async move {
        match receiver.recv().await {
            Some(item) => Some((item, (receiver, task))),
            // A task that died must not look finished.
            None => {
                penstock_flow::joined(task).await;
                None
            }
        }
    };
    stream::unfold((receiver, task), next).fuse().boxed()
}
