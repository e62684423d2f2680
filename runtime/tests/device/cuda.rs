//! The user's own CUDA C and PTX.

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
    Device::builder().backend(Backend::Cuda).open().await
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
        unsafe { def.cuda(Source::Ptx(PTX.into()), |(out, _)| Shape::linear(out.len().min(1), 1)) };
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
        def.cuda(Source::Cuda(SOURCE.into()), |(terms, block, _, out)| {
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
    for source in [Source::Cuda("nonsense;".into()), Source::Ptx(PTX.replace("ret;", "nonsense;"))]
    {
        let error = load_only::<()>(&device, "store", source).await.unwrap_err();
        assert!(
            matches!(&error, Error::Compile { log, .. } if log.contains("nonsense")),
            "{error}"
        );
    }
    let ptx = || Source::Ptx(PTX.into());
    for error in [
        load_only::<(Out<u32>, Value<u32>)>(&device, "other", ptx()).await.unwrap_err(),
        load_only::<(Out<u32>, Value<u64>)>(&device, "store", ptx()).await.unwrap_err(),
        load_only::<Out<u32>>(&device, "store", ptx()).await.unwrap_err(),
    ] {
        assert!(matches!(error, Error::Signature { .. }), "{error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_or_gives_its_log() {
    assert!(compile_cubin(SOURCE, (9, 0)).unwrap().starts_with(b"\x7fELF"));
    let error = compile_cubin("__global__ void f() { missing(); }", (9, 0)).unwrap_err();
    assert!(matches!(&error, Error::Compile { log, .. } if log.contains("missing")), "{error}");
    assert!(matches!(compile_cubin(SOURCE, (1, 0)), Err(Error::Compile { .. })));
    assert!(matches!(compile_cubin("\0", (9, 0)), Err(Error::InvalidArgument(_))));
}
