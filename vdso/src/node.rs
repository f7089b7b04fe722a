// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the intrusive [`Ring`](crate::ring::Ring) and [`Heap`](crate::heap::Heap) are made of.

use core::cell::Cell;
use core::ops::Deref;
use core::ptr::NonNull;

/// A shared reference whose lifetime its maker vouches for. Equal when it is the same object.
#[repr(transparent)]
pub struct Ptr<T>(NonNull<T>);

impl<T> Ptr<T> {
    /// # Safety
    ///
    /// The target must stay in place, valid and not mutably borrowed, for as long as any copy of
    /// the result is used. The lock that guards its cells must be held while they are used.
    #[inline]
    pub const unsafe fn new(target: NonNull<T>) -> Self {
        Self(target)
    }

    /// The pointer that this was made from.
    #[inline]
    pub const fn as_raw(self) -> NonNull<T> {
        self.0
    }
}

impl<T> Deref for Ptr<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: `new` requires it.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Clone for Ptr<T> {
    #[inline]
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> PartialEq for Ptr<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

pub(crate) type Link<K, V> = Cell<Option<Ptr<Node<K, V>>>>;

/// A value that is in at most one ring or heap at a time.
#[derive(Default)]
#[repr(C)]
pub struct Node<K, V> {
    /// Its rank. It must not change while the node is in a heap.
    pub key: Cell<K>,
    pub(crate) next: Link<K, V>,
    pub(crate) prev: Link<K, V>,
    pub(crate) child: Link<K, V>,
    /// What it carries.
    pub value: V,
}

impl<K, V> Node<K, V> {
    /// A node that is in nothing.
    pub const fn new(key: K, value: V) -> Self {
        Self {
            key: Cell::new(key),
            next: Cell::new(None),
            prev: Cell::new(None),
            child: Cell::new(None),
            value,
        }
    }
}
