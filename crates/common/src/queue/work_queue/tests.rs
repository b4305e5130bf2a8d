use futures::FutureExt;

use super::{Priority::*, *};

const DONE: Outcome = Outcome::Done(None);

fn open() -> Queue<u32> {
    let queue = Queue::new("test");
    queue.open();
    let timers = queue.clone();
    tokio::spawn(async move { timers.run_timers().await });
    queue
}

fn drain(queue: &Queue<u32>) -> Vec<u32> {
    std::iter::from_fn(|| queue.take(&[Fresh, Sweep]).now_or_never()).collect()
}

async fn time_to_next(queue: &Queue<u32>) -> Duration {
    let start = Instant::now();
    queue.take(&[Fresh]).await;
    start.elapsed()
}

#[tokio::test]
async fn fresh_keys_pass_a_sweep_and_repeats_merge() {
    let queue = open();
    queue.sweep(1..=4);
    for key in [9, 3, 9] {
        queue.add(key);
    }
    queue.sweep([9]);
    assert_eq!(drain(&queue), [9, 3, 1, 2, 4]);
}

#[tokio::test]
async fn a_flapping_key_runs_once_at_a_time_and_goes_behind_the_others() {
    let queue = open();
    queue.add(1);
    assert_eq!(drain(&queue), [1]);
    queue.add(1);
    assert!(drain(&queue).is_empty());
    queue.add(2);
    queue.finish(1, DONE);
    assert_eq!(drain(&queue), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn backoff_doubles_to_its_cap_and_a_success_resets_it() {
    let queue = open();
    queue.add(1);
    drain(&queue);
    for failures in 0..16 {
        queue.finish(1, Outcome::Failed { retry_after: None });
        let least = (FIRST_RETRY * (1 << failures)).min(LONGEST_RETRY);
        let waited = time_to_next(&queue).await;
        assert!(
            least <= waited && waited <= least.mul_f64(1.1) + Duration::from_millis(2),
            "{waited:?}"
        );
    }
    queue.finish(1, Outcome::Done(Some(Duration::from_secs(1))));
    assert_eq!(time_to_next(&queue).await, Duration::from_secs(1));
    queue.finish(1, Outcome::Failed { retry_after: None });
    assert!(time_to_next(&queue).await < FIRST_RETRY * 2);
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_even_against_new_events() {
    let queue = open();
    queue.add(1);
    drain(&queue);
    queue.add(1);
    queue.finish(
        1,
        Outcome::Failed {
            retry_after: Some(Duration::from_secs(7)),
        },
    );
    queue.add(1);
    queue.add_after(1, Duration::from_secs(1));
    assert_eq!(time_to_next(&queue).await, Duration::from_secs(7));
}

#[tokio::test(start_paused = true)]
async fn a_later_request_does_not_postpone_a_key() {
    let queue = open();
    for seconds in [5, 2, 9] {
        queue.add_after(1, Duration::from_secs(seconds));
    }
    assert_eq!(time_to_next(&queue).await, Duration::from_secs(2));
}

#[tokio::test]
async fn nothing_is_kept_of_a_finished_key_or_while_closed() {
    let queue = open();
    queue.add_after(1, Duration::from_mins(1));
    queue.add(1);
    drain(&queue);
    queue.finish(1, DONE);
    assert_eq!(
        queue.with_state(|state| state.entries.len() + state.timers.len()),
        Some(0)
    );
    queue.close();
    queue.add(2);
    queue.open();
    assert!(drain(&queue).is_empty());
}
