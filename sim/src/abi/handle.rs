//! The pointers that a program holds, and the one place where they become our objects.
//!
//! An object starts with the struct that `verbs.h` declares. Its address is looked up before it is
//! followed, so a null, stale, foreign or inherited handle is an error. What remains the program's
//! duty is not to destroy an object while another of its threads is using it.

use crate::fork::{self, PerProcess};
use crate::{Result, notice, require};
use std::alloc::{self, Layout};
use std::cell::UnsafeCell;
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// How many destroyed objects of each kind stay readable. `verbs.h` reads a QP or a CQ before it
/// calls us, even through a stale handle.
const QUARANTINE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Context = 1,
    Pd,
    Mr,
    Mw,
    Dm,
    Ah,
    Channel,
    Cq,
    Srq,
    Qp,
    Xrcd,
}

impl Kind {
    /// Returns the mark that a live object of this kind has in this process.
    #[inline]
    fn mark(self) -> u32 {
        fork::forks() << 8 | self as u32
    }
}

pub trait Object: Sized {
    /// The struct that the program sees.
    type Public;
    const KIND: Kind;
    /// The offset within `Public` that the program's pointer points to.
    const OFFSET: usize = 0;
}

#[repr(C)]
struct Block<T: Object> {
    public: UnsafeCell<T::Public>,
    mark: AtomicU32,
    users: AtomicUsize,
    own: T,
}

#[derive(Default)]
struct Registry {
    /// The live objects, by inverted address, so that a leak checker does not take an entry for a
    /// reference.
    live: BTreeMap<usize, Kind>,
    destroyed: BTreeMap<Kind, VecDeque<usize>>,
}

static REGISTRY: PerProcess<Registry> = PerProcess::new();

pub struct Handle<T: Object>(NonNull<Block<T>>);

impl<T: Object> Copy for Handle<T> {}

impl<T: Object> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T: Object> std::ops::Deref for Handle<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.block().own
    }
}

impl<T: Object> Handle<T> {
    const LAYOUT: Layout = Layout::new::<Block<T>>();

    /// Creates an object. `make` receives the address that the program will get.
    pub fn create(make: impl FnOnce(usize) -> Result<(T::Public, T)>) -> Result<Self> {
        let room = Box::<Block<T>>::new_uninit();
        let address = room.as_ptr() as usize + T::OFFSET;
        let (public, own) = make(address)?;
        let block = Box::leak(room).write(Block {
            public: UnsafeCell::new(public),
            mark: AtomicU32::new(T::KIND.mark()),
            users: AtomicUsize::new(0),
            own,
        });
        REGISTRY.lock().live.insert(!address, T::KIND);
        Ok(Self(block.into()))
    }

    #[inline]
    fn at<P>(raw: *mut P) -> Result<Self> {
        let raw = NonNull::new(raw).ok_or(libc::EINVAL)?.as_ptr();
        NonNull::new(raw.wrapping_byte_sub(T::OFFSET).cast()).map(Self).ok_or(libc::EINVAL)
    }

    #[cold]
    fn unknown() -> i32 {
        let kind = format!("{:?}", T::KIND).to_lowercase();
        notice::once(format!(
            "a {kind} handle was destroyed, inherited through fork, or never valid"
        ));
        libc::EINVAL
    }

    pub fn find<P>(raw: *mut P) -> Result<Self> {
        let handle = Self::at(raw)?;
        if Self::is_live(raw) { Ok(handle) } else { Err(Self::unknown()) }
    }

    /// Replaces an object inherited from the parent process with a new one at the same address.
    ///
    /// # Safety
    /// The object was live at the fork, and no other thread is renewing it.
    pub unsafe fn renew<P>(raw: *mut P, own: T) -> Result<Self> {
        let handle = Self::at(raw)?;
        // SAFETY: the block is still allocated, and only the parent may drop its old contents.
        unsafe { (&raw mut (*handle.0.as_ptr()).own).write(own) };
        handle.block().mark.store(T::KIND.mark(), Relaxed);
        REGISTRY.lock().live.insert(!handle.address(), T::KIND);
        Ok(handle)
    }

    pub fn is_live<P>(raw: *mut P) -> bool {
        REGISTRY.lock().live.get(&!(raw as usize)) == Some(&T::KIND)
    }

    /// Works like `find`, but returns `None` for a null pointer.
    pub fn optional<P>(raw: *mut P) -> Result<Option<Self>> {
        if raw.is_null() { Ok(None) } else { Self::find(raw).map(Some) }
    }

    /// Works like `find` without taking a lock, for the data path.
    ///
    /// # Safety
    /// `raw` is null, or is or was a handle of this kind. That holds if `verbs.h` called us through
    /// it.
    #[inline]
    pub unsafe fn find_unlocked<P>(raw: *mut P) -> Result<Self> {
        Self::at(raw)?;
        // SAFETY: both functions ask the same of `raw`.
        unsafe { Self::find_quietly(raw) }.ok_or_else(Self::unknown)
    }

    /// Works like `find_unlocked`, but prints no notice for an invalid handle.
    ///
    /// # Safety
    /// The conditions of `find_unlocked` apply.
    #[inline]
    pub unsafe fn find_quietly<P>(raw: *mut P) -> Option<Self> {
        let handle = Self::at(raw).ok()?;
        // SAFETY: a destroyed object stays in quarantine, so its mark is still readable.
        let mark = unsafe { &(*handle.0.as_ptr()).mark }.load(Relaxed);
        (mark == T::KIND.mark()).then_some(handle)
    }

    #[inline]
    fn block(&self) -> &Block<T> {
        // SAFETY: the object was live when this handle was made, and no verb keeps a handle without
        // a `Use`.
        unsafe { self.0.as_ref() }
    }

    /// Returns the struct that the program sees. The program also reads and writes it, so access it
    /// one field at a time.
    #[inline]
    pub fn public(self) -> *mut T::Public {
        self.block().public.get()
    }

    pub fn raw<P>(self) -> *mut P {
        self.0.as_ptr().wrapping_byte_add(T::OFFSET).cast()
    }

    pub fn address(self) -> usize {
        self.raw::<()>() as usize
    }

    pub fn used(self) -> Use<T> {
        self.block().users.fetch_add(1, Relaxed);
        Use(self)
    }

    pub fn require_unused(self) -> Result<()> {
        require(self.block().users.load(Acquire) == 0, libc::EBUSY)
    }

    pub fn destroy(self) -> Result<T> {
        self.require_unused()?;
        let mut registry = REGISTRY.lock();
        registry.live.remove(&!self.address()).ok_or(libc::EINVAL)?;
        self.block().mark.store(0, Relaxed);
        // SAFETY: only one caller can have removed the object from the registry.
        let own = unsafe { (&raw const (*self.0.as_ptr()).own).read() };
        let destroyed = registry.destroyed.entry(T::KIND).or_default();
        destroyed.push_back(self.0.as_ptr() as usize);
        for block in destroyed.drain(..destroyed.len().saturating_sub(QUARANTINE)) {
            // SAFETY: the block was a box of this kind, and its contents have been moved out.
            unsafe { alloc::dealloc(block as *mut u8, Self::LAYOUT) };
        }
        Ok(own)
    }
}

/// One object's dependence on another. The other cannot be destroyed while this exists.
pub struct Use<T: Object>(Handle<T>);

impl<T: Object> std::ops::Deref for Use<T> {
    type Target = Handle<T>;

    fn deref(&self) -> &Handle<T> {
        &self.0
    }
}

impl<T: Object> Drop for Use<T> {
    fn drop(&mut self) {
        self.0.block().users.fetch_sub(1, Release);
    }
}
