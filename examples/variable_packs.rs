//! One launch for many variables: an update from fluxes, and then a boundary packing.

use tigerlily_kernels::{
    Around, Boundary, CELLS, CompiledPack, NeighbourLinks, PackKernel, Real, SIDE, Variable,
    Variables, cell_coordinates, neighbour_step,
};
use tigerlily_runtime::Pool;

const CONSERVED: u64 = 1;
const FLUX: u64 = 2;
/// In a periodic row along x.
const SUBGRIDS: usize = 4;

/// u −= dt/dx · (F above − F below), where each cell holds the flux through its lower x face.
struct Update;

impl PackKernel<1, 1> for Update {
    const NAME: &str = "update_from_fluxes";

    #[inline(always)]
    fn cell<R: Real>(u: R, [flux]: [impl Around<R>; 1], [dt_per_dx]: [R; 1]) -> R {
        (flux.here() - flux.at([1, 0, 0])).mul_add(dt_per_dx, u)
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let stream = Pool::builder().open().await?.stream();
    let device = stream.device();
    let registered = [
        Variable::scalar("density", CONSERVED),
        Variable::scalar("density flux", FLUX),
        Variable::tensor("stress", &[3, 3], 0),
        Variable::vector("momentum", 3, CONSERVED),
        Variable::vector("momentum flux", 3, FLUX),
    ];
    let mut variables = Variables::new(device, SUBGRIDS, registered).await?;

    // Component c is c·x everywhere, so a flux takes its own c from each cell but the last.
    let components = variables.field().variables();
    let value = |index: usize| {
        let (subgrid, component) = (index / CELLS / components, index / CELLS % components);
        (component * (subgrid * SIDE + cell_coordinates(index % CELLS)[0])) as f64
    };
    let values: Vec<_> = (0..SUBGRIDS * components * CELLS).map(value).collect();
    variables.field().write(device, &values).await?;
    let row = |subgrid: usize| {
        std::array::from_fn(|slot| match neighbour_step(slot) {
            [x, 0, 0] => Some((subgrid as i32 + x).rem_euclid(SUBGRIDS as i32) as usize),
            _ => None,
        })
    };
    let links = NeighbourLinks::new(device, &Vec::from_iter((0..SUBGRIDS).map(row))).await?;

    let (mut state, fluxes) =
        (variables.pack_flagged(CONSERVED).await?, variables.pack_flagged(FLUX).await?);
    println!(
        "Updating components {:?} from {:?} on {device}",
        state.components(),
        fluxes.components()
    );
    let update = CompiledPack::<Update, 1, 1>::load(device, Default::default()).await?;
    let update = update.on(&mut state, [&fluxes], [0.5], Some(&links))?;
    let lower_faces: Vec<_> = (0..SUBGRIDS).map(|subgrid| (subgrid, [-1, 0, 0])).collect();
    let boundary = Boundary::new(device, &lower_faces, 1).await?;
    let mut messages = device.zeroed(boundary.len(&state)).await?;

    let mut graph = device
        .record("step", |graph| {
            update.enqueue(graph)?;
            boundary.enqueue(graph, &state, &mut messages)
        })
        .await?;
    stream.replay(&mut graph).await?;

    let messages = stream.download(&messages).await?;
    for (subgrid, range) in boundary.ranges(&state).enumerate() {
        let pairs = state.components().iter().zip(fluxes.components());
        for (face, (&own, &flux)) in messages[range].chunks(SIDE * SIDE).zip(pairs) {
            let expected = f64::from(own) * (subgrid * SIDE) as f64 - 0.5 * f64::from(flux);
            anyhow::ensure!(face.iter().all(|&value| value == expected), "a face is wrong");
        }
    }
    println!("Packed {} numbers for {SUBGRIDS} faces, all as expected", messages.len());

    variables.resize(2 * SUBGRIDS).await?;
    let stale = stream.replay(&mut graph).await.err().ok_or(anyhow::anyhow!("a stale pack ran"))?;
    println!("After a resize: {stale}");
    Ok(())
}
