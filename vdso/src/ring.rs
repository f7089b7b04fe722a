// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A circular list whose head is one word, so that 4,096 of them are cheap.

use crate::node::{Link, Node, Ptr};
use core::cell::Cell;

/// A first-in, first-out list of nodes. All zeros is an empty one.
pub struct Ring<K, V>(Link<K, V>);

impl<K, V> Default for Ring<K, V> {
    fn default() -> Self {
        Self(Cell::new(None))
    }
}

/// Follows a link of a node that is in a ring.
#[inline]
fn follow<K, V>(link: &Link<K, V>) -> Ptr<Node<K, V>> {
    // SAFETY: Both links are set before a node joins a ring, and nothing ever clears `next` or
    // `prev` but a heap, whose nodes the callers of `Ring::push_back` may not pass.
    unsafe { link.get().unwrap_unchecked() }
}

impl<K, V> Ring<K, V> {
    /// The first node.
    #[inline]
    pub fn front(&self) -> Option<Ptr<Node<K, V>>> {
        self.0.get()
    }

    /// The last node.
    #[inline]
    pub fn back(&self) -> Option<Ptr<Node<K, V>>> {
        self.front().map(|front| follow(&front.prev))
    }

    /// Adds `node`, which must be in no ring or heap.
    #[inline]
    pub fn push_back(&self, node: Ptr<Node<K, V>>) {
        let (front, back) = match self.front() {
            Some(front) => (front, follow(&front.prev)),
            None => {
                self.0.set(Some(node));
                (node, node)
            }
        };
        node.next.set(Some(front));
        node.prev.set(Some(back));
        back.next.set(Some(node));
        front.prev.set(Some(node));
    }

    /// Adds `node`, which must be in no ring or heap.
    #[inline]
    pub(crate) fn push_front(&self, node: Ptr<Node<K, V>>) {
        self.push_back(node);
        self.0.set(Some(node));
    }

    /// Takes out `node`, which must be in this ring.
    #[inline]
    pub fn remove(&self, node: Ptr<Node<K, V>>) {
        let (next, prev) = (follow(&node.next), follow(&node.prev));
        if next == node {
            return self.0.set(None);
        }
        prev.next.set(Some(next));
        next.prev.set(Some(prev));
        if self.front() == Some(node) {
            self.0.set(Some(next));
        }
    }

    /// Takes out `front`, which must be the first node. Returns the new front.
    #[inline]
    pub(crate) fn pop(&self, front: Ptr<Node<K, V>>) -> Option<Ptr<Node<K, V>>> {
        let (next, back) = (follow(&front.next), follow(&front.prev));
        if next == front {
            self.0.set(None);
            return None;
        }
        back.next.set(Some(next));
        next.prev.set(Some(back));
        self.0.set(Some(next));
        Some(next)
    }

    /// Takes out `front`, which must be the first node, and adds `node`. Returns the new front.
    #[inline]
    pub(crate) fn cycle(&self, front: Ptr<Node<K, V>>, node: Ptr<Node<K, V>>) -> Ptr<Node<K, V>> {
        // In a circle, the front's place is also the place behind the back.
        let back = follow(&front.prev);
        back.next.set(Some(node));
        let next = follow(&front.next);
        node.prev.set(Some(back));
        node.next.set(Some(next));
        // If `front` was alone, `next` is `node`, and this closes its circle.
        next.prev.set(Some(node));
        self.0.set(Some(next));
        next
    }

    /// Moves the first node to the back, and returns it.
    #[inline]
    pub(crate) fn rotate(&self) -> Option<Ptr<Node<K, V>>> {
        self.front().inspect(|front| self.0.set(front.next.get()))
    }

    /// The nodes, from the front. The one last returned may be removed.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Ptr<Node<K, V>>> {
        let back = self.back();
        let mut next = self.front();
        core::iter::from_fn(move || {
            let node = next?;
            next = node.next.get().filter(|_| Some(node) != back);
            Some(node)
        })
    }
}
