//! A real kernel that holds its stream until the test lets it go.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tigerlily_runtime::cudarc::driver::result::malloc_host;
use tigerlily_runtime::*;

#[derive(Clone)]
pub struct Latch {
    /// Named `hold`. It takes a buffer that it claims to write, and [`Latch::address`].
    pub kernel: Kernel<(Out<u32>, Value<usize>)>,
    flag: &'static AtomicU32,
}

impl Latch {
    pub async fn new(device: &Device) -> Result<Self> {
        let flag: &AtomicU32 = match device.context() {
            Err(_) => Box::leak(Box::default()),
            Ok(context) => {
                context.bind_to_thread().unwrap();
                // SAFETY: the context is bound, and the memory is fresh, aligned and never freed.
                unsafe { AtomicU32::from_ptr(malloc_host(4, 0).unwrap().cast()) }
            }
        };
        flag.store(0, SeqCst);
        let def = KernelDef::<(Out<u32>, Value<usize>)>::new("hold").host(move |_| {
            while flag.load(SeqCst) == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let code = "__global__ void hold(unsigned*, volatile unsigned* flag) { while (!*flag) {} }";
        // SAFETY: the tests pass it only the flag, which is never freed.
        let def = unsafe { def.cuda(Source::cuda(code), |_| Shape::linear(1, 1)) };
        Ok(Self { kernel: device.load(def).await?, flag })
    }

    pub fn address(&self) -> usize {
        self.flag.as_ptr().addr()
    }

    pub fn release(&self) {
        self.flag.store(1, SeqCst);
    }
}
