//! The user's own CUDA C, PTX, cubins and fatbins.

use std::path::{Path, PathBuf};
use std::process::Command;

use bytemuck::Zeroable;
use tigerlily_runtime::*;

use crate::common::*;

const PTX: &str = "
.version 7.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out, .param .u32 value) {
    .reg .u64 %address;
    .reg .u32 %value;
    ld.param.u64 %address, [out];
    ld.param.u32 %value, [value];
    cvta.to.global.u64 %address, %address;
    st.global.u32 [%address], %value;
    ret;
}";

async fn gpu() -> Result<Device> {
    Ok(Pool::builder().backend(Backend::Cuda).open().await?.gpus()[0].clone())
}

/// Loads a kernel that can never be launched.
async fn load_only<P: Param>(device: &Device, name: &str, source: Source) -> Result<Kernel<P>> {
    // SAFETY: the shape function refuses every launch.
    let def = unsafe {
        KernelDef::<P>::new(name).cuda(source, |_| Err(Error::invalid_argument("never")))
    };
    device.load(def).await
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_runs_ptx() -> Result<()> {
    let def = KernelDef::<(Out<u32>, Value<u32>)>::new("store");
    // SAFETY: one thread writes the first element, if there is one.
    let def =
        unsafe { def.cuda(Source::compiled(PTX), |(out, _)| Shape::linear(out.len().min(1), 1)) };
    let device = gpu().await?;
    let (store, out, stream) = (device.load(def).await?, device.zeroed(3).await?, device.stream());
    stream.launch(&store, (&mut out.slice(1..)?, 42)).await?;
    assert_eq!(stream.download(&out).await?, [0, 42, 0]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_takes_lists_structs_and_large_shared_memory() -> Result<()> {
    const SOURCE: &str = r#"
    struct Weights { double a, b; };
    extern "C" __global__ void sum(const double* a, const double* b, unsigned char block, Weights w, double* out) {
        extern __shared__ double scratch[];
        scratch[8000] = w.a * *a + w.b * *b;
        *out = scratch[8000];
    }"#;
    let def = KernelDef::<(Vec<In<f64>>, Value<u8>, Value<[f64; 2]>, Out<f64>)>::new("sum");
    // SAFETY: each buffer has the one element that is used, and so has shared memory.
    let def = unsafe {
        def.cuda(Source::cuda(SOURCE), |(terms, block, _, out)| {
            assert!(terms.iter().all(|term| term.len() == 1) && out.len() == 1);
            Ok(Shape { grid: [1; 3], block: [u32::from(*block), 1, 1], shared_bytes: 64 << 10 })
        })
    };
    let device = gpu().await?;
    let (sum, stream) = (device.load(def).await?, device.stream());
    let (x, mut out) = (stream.upload(&[2.0]).await?, device.zeroed(1).await?);
    let too_few = stream.launch(&sum, (vec![&x], 1, [0.0; 2], &mut out)).await;
    assert!(matches!(too_few, Err(Error::Signature { .. })), "{too_few:?}");
    let no_threads = stream.launch(&sum, (vec![&x, &x], 0, [0.0; 2], &mut out)).await;
    assert!(matches!(no_threads, Err(Error::InvalidArgument(_))), "{no_threads:?}");
    stream.launch(&sum, (vec![&x, &x], 1, [10.0, 100.0], &mut out)).await?;
    assert_eq!(stream.download(&out).await?, [220.0]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_refuses_bad_code_and_wrong_signatures() -> Result<()> {
    let device = gpu().await?;
    for source in [Source::cuda("nonsense;"), Source::compiled(PTX.replace("ret;", "nonsense;"))] {
        let error = load_only::<()>(&device, "store", source).await.unwrap_err();
        assert!(
            matches!(&error, Error::Compile { log, .. } if log.contains("nonsense")),
            "{error}"
        );
    }
    let ptx = || Source::compiled(PTX);
    for error in [
        load_only::<(Out<u32>, Value<u32>)>(&device, "other", ptx()).await.unwrap_err(),
        load_only::<(Out<u32>, Value<u64>)>(&device, "store", ptx()).await.unwrap_err(),
        load_only::<Out<u32>>(&device, "store", ptx()).await.unwrap_err(),
    ] {
        assert!(matches!(error, Error::Signature { .. }), "{error}");
    }
    Ok(())
}

/// Tests run in their package's folder.
fn real_file() -> PathBuf {
    Path::new("tests/kernels/affine.cu").into()
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Line {
    slope: f32,
    offset: f32,
    len: u64,
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn gpu_runs_one_file_in_every_form_on_every_device() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let mut sources = vec![("shapes::reversed<float>", Source::file(real_file()))];
    for form in ["ptx", "cubin", "fatbin"] {
        let path = folder.path().join("affine").with_extension(form);
        let mut nvcc = Command::new("nvcc");
        nvcc.args([&format!("--{form}"), "-arch=native", "-o"]).arg(&path).arg(real_file());
        assert!(nvcc.status().expect("this test needs nvcc").success());
        sources.push(("reversed_f32", Source::file(path)));
    }
    let pool = Rig::config(Backend::Cuda).open().await?;
    for (name, source) in sources {
        // SAFETY: one block has a thread, and shared memory, for each element that it touches.
        let def = unsafe {
            KernelDef::<(Value<Line>, Out<f32>)>::new(name).cuda(source, |(line, x)| {
                let len = line.len.min(x.len() as u64).min(1024) as u32;
                Ok(Shape { grid: [1; 3], block: [len, 1, 1], shared_bytes: 4 * len })
            })
        };
        let kernel = pool.load(def).await?;
        for gpu in pool.gpus() {
            let x = gpu.stream().upload(&[0.0, 1.0, 2.0, 3.0, 4.0]).await?;
            pool.launch(&kernel, (Line { slope: 10.0, offset: 0.5, len: 3 }, &mut x.slice(1..4)?))
                .await?;
            assert_eq!(pool.download(&x).await?, [0.0, 30.5, 20.5, 10.5, 4.0], "{name}");
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_or_gives_its_log() {
    let compile = |code: &str, capability| Source::cuda(code).compile("mix", capability);
    assert!(compile(SOURCE, (9, 0)).unwrap().starts_with(b"\x7fELF"));
    let error = compile("__global__ void mix() { missing(); }", (9, 0)).unwrap_err();
    assert!(matches!(&error, Error::Compile { log, .. } if log.contains("missing")), "{error}");
    assert!(matches!(compile("__global__ void other() {}", (9, 0)), Err(Error::Compile { .. })));
    assert!(matches!(compile(SOURCE, (1, 0)), Err(Error::Compile { .. })));
    assert!(matches!(compile("\0", (9, 0)), Err(Error::InvalidArgument(_))));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_takes_files_as_people_save_them() -> Result<()> {
    let compile = |source: Source| source.compile("shapes::reversed<double>", (9, 0));
    let (code, header) =
        (include_str!("../kernels/affine.cu"), include_str!("../kernels/line.cuh"));
    compile(Source::file(real_file()))?;
    compile(Source::cuda(code).include_dir("tests/kernels").option("--fmad=true"))?;
    compile(Source::cuda(code).header("line.cuh", header))?;

    let folder = tempfile::Builder::new().prefix("my kernels é").tempdir().unwrap();
    let save = |name: &str, text: &[u8]| std::fs::write(folder.path().join(name), text).unwrap();
    let saved = || compile(Source::file(folder.path().join("affine.cu")));
    assert!(saved().unwrap_err().to_string().contains("cannot read"));
    save("line.cuh", &[b"// Latin-1: \xe9\n", header.as_bytes()].concat());
    save("affine.cu", format!("\u{feff}{}", code.replace('\n', "\r\n")).as_bytes());
    let before = saved()?;
    save("line.cuh", header.replace("slope * x +", "slope * x -").as_bytes());
    assert!(saved()? != before, "a changed header must not hit the cache");
    save("float.h", b"#error my own");
    save("line.cuh", b"#include \"float.h\"");
    assert!(saved().unwrap_err().to_string().contains("my own"));
    assert!(compile(Source::file("tests/kernels/line.cuh")).is_err());
    save("line.cuh", format!("\u{feff}{header}").as_bytes());
    assert!(saved().unwrap_err().to_string().contains("byte-order mark"));
    Ok(())
}
