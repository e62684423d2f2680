//! Conflicting operations run in submission order.

use fastrand::Rng;
use tigerlily_runtime::*;

use crate::common::*;

on_every_backend!(
    a_write_waits_for_every_reader,
    uploads_back_to_back_keep_their_contents,
    an_open_chain_can_be_waited_for,
    copies_of_any_size_round_trip,
    random_programs_match_a_sequential_run,
    crossed_tasks_do_not_deadlock,
);

async fn a_write_waits_for_every_reader(rig: Rig) -> Result<()> {
    let mut shared = rig.streams[0].upload(&[5u32; 64]).await?;
    let (mut slow, mut fast) = (rig.device.zeroed(64).await?, rig.device.zeroed(64).await?);
    drop(rig.start(0, &shared, &mut slow, 3).await?);
    drop(rig.start(1, &shared, &mut fast, 1).await?);
    rig.streams[2].write(&[9; 64], &mut shared).await?;
    assert_eq!(rig.streams[3].download(&slow).await?, [8; 64]);
    assert_eq!(rig.streams[3].download(&fast).await?, [6; 64]);
    Ok(())
}

async fn uploads_back_to_back_keep_their_contents(rig: Rig) -> Result<()> {
    let data: Vec<_> = (0..16).map(|value| [value; Rig::STAGING / 16]).collect();
    let buffers =
        futures::future::try_join_all(data.iter().map(|data| rig.streams[0].upload::<u32>(data)))
            .await?;
    for (buffer, data) in buffers.iter().zip(data) {
        assert_eq!(rig.streams[1].download(buffer).await?, data);
    }
    Ok(())
}

async fn an_open_chain_can_be_waited_for(rig: Rig) -> Result<()> {
    let (ones, mut out) = (rig.streams[0].upload(&[1u32; 8]).await?, rig.device.zeroed(8).await?);
    let mut open = rig.streams[0].reserve(operations(2)).await?;
    rig.mix(&mut open, &ones, &mut out, 0)?;
    assert_eq!(rig.streams[1].download(&out).await?, [1; 8]);
    rig.mix(&mut open, &ones, &mut out, 0)?;
    open.finish()?.await?;
    assert_eq!(rig.streams[2].download(&out).await?, [32; 8]);
    Ok(())
}

async fn copies_of_any_size_round_trip(rig: Rig) -> Result<()> {
    // Twelve-byte elements straddle the pieces.
    for len in [0, 1, 100, Rig::STAGING / 24, Rig::STAGING / 12 + 1, Rig::STAGING] {
        let data: Vec<[u32; 3]> = (0..len as u32).map(|i| [i, !i, 7 * i]).collect();
        let buffer = rig.streams[0].upload(&data).await?;
        assert_eq!(rig.streams[1].download(&buffer).await?, data);
        assert_eq!(rig.streams[2].download(&buffer.slice(len / 3..)?).await?, data[len / 3..]);
    }
    Ok(())
}

async fn random_programs_match_a_sequential_run(rig: Rig) -> Result<()> {
    const LEN: usize = 96;
    let mut rng = Rng::with_seed(rig.seed());
    let memory = [rig.device.zeroed::<u32>(LEN).await?, rig.device.zeroed(LEN).await?];
    let mut model = [[0u32; LEN]; 2];
    let mut reads = Vec::new();
    let mut open: [Option<Permit>; 4] = Default::default();

    for _ in 0..400 {
        let (s, len) = (rng.usize(..4), rng.usize(..=32));
        let mut place = || (rng.usize(..2), rng.usize(..=LEN - len));
        let ((a, i), (b, j)) = (place(), place());
        let (from, mut to) = (memory[a].slice(i..i + len)?, memory[b].slice(j..j + len)?);
        // The stream's previous chain stayed open until now, with no event of its own.
        open[s] = None;
        let mut permit = rig.streams[s].reserve(staged(2, 4 * len)).await?;
        match rng.u8(..6) {
            0 => {
                let mut pinned = permit.staging()?;
                pinned.fill_with(|| rng.u32(..));
                model[b][j..j + len].copy_from_slice(&pinned);
                drop(permit.copy_in(pinned, &mut to)?);
            }
            1 => {
                let pinned = permit.staging()?;
                reads.push((permit.copy_out(&from, pinned)?, model[a][i..i + len].to_vec()));
            }
            _ if a == b && i.abs_diff(j) < len => {
                assert!(rig.mix(&mut permit, &from, &mut to, 0).is_err())
            }
            _ => {
                for salt in [rng.u32(..), rng.u32(..)] {
                    rig.mix(&mut permit, &from, &mut to, salt)?;
                    let before = model[a];
                    mix(&before[i..i + len], &mut model[b][j..j + len], salt);
                }
            }
        }
        open[s] = rng.bool().then_some(permit);
    }
    drop(open);
    for (ticket, expected) in reads {
        assert_eq!(*ticket.await?, expected);
    }
    for (buffer, expected) in memory.iter().zip(model) {
        assert_eq!(rig.device.stream().download(buffer).await?, expected);
    }
    Ok(())
}

async fn crossed_tasks_do_not_deadlock(rig: Rig) -> Result<()> {
    let pair = [rig.device.zeroed::<u32>(4).await?, rig.device.zeroed(4).await?];
    let mut tasks = tokio::task::JoinSet::new();
    for task in 0..32 {
        let (rig, from, mut to) = (rig.clone(), pair[task % 2].clone(), pair[1 - task % 2].clone());
        tasks.spawn(async move {
            for _ in 0..8 {
                rig.device.stream().launch(&rig.mix, (&from, &mut to, 4, 1, 0)).await?;
            }
            // Together these want far more staging than there is.
            let data = vec![task as u32; Rig::STAGING / 3];
            let buffer = rig.device.stream().upload(&data).await?;
            assert_eq!(rig.device.stream().download(&buffer).await?, data);
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}
