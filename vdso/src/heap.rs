// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A pairing heap: constant time to add, and logarithmic time, amortised, to remove any node.
//!
//! A node's `child` is its first child and `next` its next sibling. Its `prev` is the sibling
//! before it or, for a first child, its parent. The shape never relies on ranks being a total
//! order, so keys that a member has forged cannot corrupt it.

use crate::node::{Link, Node, Ptr};
use core::cell::Cell;

/// What a heap is ordered by.
pub trait Rank: Copy {
    /// Whether `self` comes out first.
    fn before(self, other: Self) -> bool;
}

impl Rank for u64 {
    #[inline]
    fn before(self, other: Self) -> bool {
        self < other
    }
}

/// Nodes by rank. All zeros is an empty heap.
pub struct Heap<K, V>(Link<K, V>);

impl<K, V> Default for Heap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

impl<K, V> Heap<K, V> {
    /// An empty heap.
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }
}

impl<K: Rank, V> Heap<K, V> {
    /// The node that ranks first.
    #[inline]
    pub fn top(&self) -> Option<Ptr<Node<K, V>>> {
        self.0.get()
    }

    /// Adds `node`, which must be in no ring or heap.
    #[inline]
    pub fn push(&self, node: Ptr<Node<K, V>>) {
        node.child.set(None);
        self.graft(node);
    }

    /// Takes out `node`, which must be in this heap.
    #[inline(always)]
    pub fn remove(&self, node: Ptr<Node<K, V>>) {
        if self.top() == Some(node) && node.child.get().is_none() {
            self.0.set(None);
        } else {
            self.remove_among_others(node);
        }
    }

    fn remove_among_others(&self, node: Ptr<Node<K, V>>) {
        if self.top() == Some(node) {
            self.0.set(None);
        } else if let Some(prev) = node.prev.get() {
            let is_first = prev.child.get() == Some(node);
            let link = if is_first { &prev.child } else { &prev.next };
            link.set(node.next.get());
            if let Some(next) = node.next.get() {
                next.prev.set(Some(prev));
            }
        }
        match node.child.get() {
            Some(only) if only.next.get().is_none() => self.graft(only),
            Some(first) => self.graft(meld_siblings(first)),
            None => {}
        }
    }

    /// Moves all the nodes of `other` here.
    pub fn append(&self, other: &Self) {
        if let Some(tree) = other.0.take() {
            self.graft(tree);
        }
    }

    /// Any node whose value `matches`, in linear time.
    pub fn find(&self, matches: impl Fn(&V) -> bool) -> Option<Ptr<Node<K, V>>> {
        let top = self.top()?;
        let mut node = top;
        while !matches(&node.value) {
            let mut next = node.child.get();
            while next.is_none() && node != top {
                next = node.next.get();
                if next.is_none() {
                    node = parent(node)?;
                }
            }
            node = next?;
        }
        Some(node)
    }

    #[inline]
    fn graft(&self, tree: Ptr<Node<K, V>>) {
        self.0
            .set(Some(self.top().map_or(tree, |top| meld(top, tree))));
    }
}

/// `node` must not be a root.
fn parent<K, V>(mut node: Ptr<Node<K, V>>) -> Option<Ptr<Node<K, V>>> {
    loop {
        let prev = node.prev.get()?;
        if prev.child.get() == Some(node) {
            return Some(prev);
        }
        node = prev;
    }
}

/// Joins two trees. A root's `next` and `prev` mean nothing.
#[inline]
fn meld<K: Rank, V>(old: Ptr<Node<K, V>>, new: Ptr<Node<K, V>>) -> Ptr<Node<K, V>> {
    let new_wins = new.key.get().before(old.key.get());
    let (root, child) = if new_wins { (new, old) } else { (old, new) };
    let sibling = root.child.replace(Some(child));
    child.prev.set(Some(root));
    child.next.set(sibling);
    if let Some(sibling) = sibling {
        sibling.prev.set(Some(child));
    }
    root
}

/// Joins a list of trees in pairs, then the pairs from last to first.
fn meld_siblings<K: Rank, V>(first: Ptr<Node<K, V>>) -> Ptr<Node<K, V>> {
    let mut pairs = None;
    let mut tree = first;
    while let Some(second) = tree.next.get() {
        let rest = second.next.get();
        tree = meld(tree, second);
        let Some(rest) = rest else { break };
        tree.next.set(pairs.replace(tree));
        tree = rest;
    }
    while let Some(pair) = pairs {
        pairs = pair.next.get();
        tree = meld(pair, tree);
    }
    tree
}
