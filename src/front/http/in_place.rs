//! Runs a request in its connection's task, and gives it a task of its own only if it outlasts its response's head.
//!
//! An ordinary call thus costs no task. A stream, a write that goes on after a timeout, and any request whose client
//! hangs up are moved to one, so that each is still finished and recorded.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Response;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::body::Body;
use super::responder::Responder;

struct InPlace<Work: Future<Output = ()> + Send + 'static> {
    /// `None` once it has ended.
    work: Option<Pin<Box<Work>>>,
    responder: Arc<Responder>,
    /// Makes a shutdown wait for the work, wherever it runs. Under HTTP/2 this can outlive its connection.
    tracked: TaskTrackerToken,
    has_responded: bool,
}

/// Gives the response as soon as `work` has handed its head to `responder`, or `None` if `work` panics before that.
pub(in crate::front) fn run_in_place(
    work: Pin<Box<impl Future<Output = ()> + Send + 'static>>,
    responder: Arc<Responder>,
    tracked: TaskTrackerToken,
) -> impl Future<Output = Option<Response<Body>>> {
    let mut in_place = InPlace { work: Some(work), responder, tracked, has_responded: false };
    poll_fn(move |cx| in_place.poll(cx))
}

impl<Work: Future<Output = ()> + Send + 'static> InPlace<Work> {
    /// Only the work writes to the responder, so there is nothing new to find there between its polls.
    fn poll(&mut self, cx: &mut Context) -> Poll<Option<Response<Body>>> {
        if let Some(work) = &mut self.work
            && !matches!(catch_unwind(AssertUnwindSafe(|| work.as_mut().poll(cx))), Ok(Poll::Pending))
        {
            self.work = None;
        }
        let response = self.responder.take_response();
        if response.is_none() && self.work.is_some() {
            return Poll::Pending;
        }
        self.has_responded = true;
        self.move_work_to_task();
        Poll::Ready(response)
    }

    fn move_work_to_task(&mut self) {
        if let Some(work) = self.work.take()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            self.tracked.task_tracker().spawn_on(work, &runtime);
        }
    }
}

impl<Work: Future<Output = ()> + Send + 'static> Drop for InPlace<Work> {
    fn drop(&mut self) {
        if !self.has_responded {
            self.responder.client_gone.cancel();
            self.move_work_to_task();
        }
    }
}
