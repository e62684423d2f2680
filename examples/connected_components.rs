//! Labels the connected components of a graph, by spreading the largest label until nothing
//! changes. The device runs the whole loop by itself. Union-find checks the result.

use tigerlily_runtime::{
    Buffer, Device, Enqueue, Error, In, Kernel, KernelDef, Out, Pool, Result, Shape, Source, Value,
};

const SPREAD: &str = r#"
__global__ void spread(const unsigned* starts, const unsigned* neighbours, const unsigned* from,
                       unsigned* to, unsigned* changed, unsigned vertices, unsigned edges) {
    unsigned vertex = blockIdx.x * blockDim.x + threadIdx.x;
    if (vertex >= vertices) return;
    unsigned label = from[vertex];
    for (unsigned edge = starts[vertex]; edge < min(starts[vertex + 1], edges); ++edge)
        if (neighbours[edge] < vertices) label = max(label, from[neighbours[edge]]);
    to[vertex] = label;
    if (label != from[vertex]) *(volatile unsigned*)changed = 1;
}"#;

type Spread = (In<u32>, In<u32>, In<u32>, Out<u32>, Out<u32>, Value<u32>, Value<u32>);

/// A graph on a device, with a label for each vertex.
pub struct Labelling {
    spread: Kernel<Spread>,
    /// Where each vertex's neighbours start.
    starts: Buffer<u32>,
    neighbours: Buffer<u32>,
    /// The labels, which start as the vertices' numbers.
    pub labels: Buffer<u32>,
    spare: Buffer<u32>,
}

impl Labelling {
    /// Uploads a graph.
    pub async fn new(device: &Device, vertices: u32, edges: &[(u32, u32)]) -> Result<Self> {
        let def = KernelDef::<Spread>::new("spread").host(
            |(starts, neighbours, from, to, changed, ..)| {
                for (vertex, label) in to.iter_mut().enumerate() {
                    let around = &neighbours[starts[vertex] as usize..starts[vertex + 1] as usize];
                    *label = around
                        .iter()
                        .map(|&other| from[other as usize])
                        .fold(from[vertex], u32::max);
                    changed[0] |= u32::from(*label != from[vertex]);
                }
            },
        );
        // SAFETY: the lengths are checked here, and the kernel checks the indices that it reads.
        let def = unsafe {
            def.cuda(
                Source::cuda(SPREAD),
                |(starts, neighbours, from, to, changed, vertices, edges)| {
                    let (vertices, edges) = (*vertices as usize, *edges as usize);
                    let lens =
                        [starts.len(), neighbours.len(), from.len(), to.len(), changed.len()];
                    match lens == [vertices + 1, edges, vertices, vertices, 1] {
                        true => Shape::linear(vertices, 128),
                        false => Err(Error::invalid_argument("the buffers do not fit the graph")),
                    }
                },
            )
        };
        let mut both_ways: Vec<_> = edges.iter().flat_map(|&(a, b)| [(a, b), (b, a)]).collect();
        both_ways.sort_unstable();
        let start = |vertex| both_ways.partition_point(|&(from, _)| from < vertex) as u32;
        let (stream, neighbours) = (device.stream(), both_ways.iter().map(|&(_, to)| to));
        Ok(Self {
            spread: device.load(def).await?,
            starts: stream.upload(&Vec::from_iter((0..=vertices).map(start))).await?,
            neighbours: stream.upload(&Vec::from_iter(neighbours)).await?,
            labels: stream.upload(&Vec::from_iter(0..vertices)).await?,
            spare: device.zeroed(vertices as usize).await?,
        })
    }

    /// Two steps, so that the labels end where they began.
    pub fn pass(&self, queue: &mut impl Enqueue, changed: &mut Buffer<u32>) -> Result<()> {
        let Self { spread, starts, neighbours, labels, spare } = self;
        let (vertices, edges) = (labels.len() as u32, neighbours.len() as u32);
        queue.launch(
            spread,
            (starts, neighbours, labels, &mut spare.clone(), changed, vertices, edges),
        )?;
        queue.launch(
            spread,
            (starts, neighbours, spare, &mut labels.clone(), changed, vertices, edges),
        )
    }
}

/// A square lattice that has lost a fixed, scattered 40% of its edges.
pub fn lattice(side: u32) -> Vec<(u32, u32)> {
    let right = (0..side * side).filter(|vertex| (vertex + 1) % side > 0).map(|at| (at, at + 1));
    let down = (0..side * (side - 1)).map(|at| (at, at + side));
    let is_kept = |edge: &(u32, u32)| {
        xxhash_rust::xxh3::xxh3_64(bytemuck::bytes_of(&[edge.0, edge.1])) % 5 < 3
    };
    right.chain(down).filter(is_kept).collect()
}

/// The largest vertex in each vertex's component.
pub fn union_find(vertices: u32, edges: &[(u32, u32)]) -> Vec<u32> {
    fn root(parents: &mut [u32], mut vertex: u32) -> u32 {
        while parents[vertex as usize] != vertex {
            parents[vertex as usize] = parents[parents[vertex as usize] as usize];
            vertex = parents[vertex as usize];
        }
        vertex
    }
    let mut parents: Vec<_> = (0..vertices).collect();
    for &(a, b) in edges {
        let (a, b) = (root(&mut parents, a), root(&mut parents, b));
        parents[a.min(b) as usize] = a.max(b);
    }
    (0..vertices).map(|vertex| root(&mut parents, vertex)).collect()
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    const SIDE: u32 = 128;
    let (stream, edges) = (Pool::builder().open().await?.stream(), lattice(SIDE));
    let device = stream.device();
    let labelling = Labelling::new(device, SIDE * SIDE, &edges).await?;
    let (changed, labelling) = (&device.zeroed(1).await?, &labelling);
    let record = |cap| {
        device.record("components", move |graph| {
            graph.repeat(&mut changed.clone(), cap, |body, changed| labelling.pass(body, changed))
        })
    };

    let too_few = stream.replay(&mut record(3).await?).await;
    anyhow::ensure!(matches!(too_few, Err(Error::LoopCap { .. })), "{too_few:?}");
    println!("With a cap of 3: {}", too_few.unwrap_err());

    let passes = stream.replay(&mut record(SIDE * SIDE).await?).await?[0];
    let labels = stream.download(&labelling.labels).await?;
    anyhow::ensure!(labels == union_find(SIDE * SIDE, &edges), "union-find disagrees");
    let components = labels.iter().zip(0..).filter(|&(&label, vertex)| label == vertex).count();
    println!("{components} components after {passes} more passes on {device}, as union-find says");
    Ok(())
}
