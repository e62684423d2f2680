//! Shapes of trees, checked against their definitions.

use tigerlily_kernels::{NEIGHBOURS, neighbour_step};
use tigerlily_mesh::{Domain, Error, Key, Node, Tree};

fn unit() -> Domain {
    Domain::centred(1.0).unwrap()
}

/// Refines around a point that lies just past a boundary between subgrids of every level.
fn deep_thin_tree() -> Tree {
    let holds_point = |key: Key| {
        let middle = (1 << key.level()) / 2;
        key.position() == [middle, middle, 0]
    };
    Tree::build(unit(), usize::MAX, |key| key.level() < 9 && holds_point(key)).unwrap()
}

#[test]
fn leaves_tile_the_domain_in_morton_order() {
    let tree = deep_thin_tree();
    let mut covered = 0_u64;
    for (index, key) in tree.leaves().iter().enumerate() {
        let bit = |b: u32| u64::from(key.position()[b as usize % 3] >> (b / 3) & 1) << b;
        let size = 1 << (3 * (tree.depth() - key.level()));
        assert_eq!((0..60).map(bit).sum::<u64>() * size, covered);
        assert_eq!(tree.find(*key), Some(Node::Leaf(index)));
        covered += size;
    }
    assert_eq!(covered, 1 << 27);
}

#[test]
fn all_neighbours_of_a_refined_subgrid_exist() {
    let tree = deep_thin_tree();
    for &key in tree.refined() {
        for slot in 0..NEIGHBOURS {
            let inside = key.neighbour(neighbour_step(slot)).is_some();
            assert_eq!(tree.neighbours(key)[slot].is_some(), inside, "{key:?}, slot {slot}");
        }
    }
}

#[test]
fn nesting_refines_no_more_than_it_must() {
    let corner = |key: Key| key.level() < 5 && key.position() == [0; 3];
    assert_eq!(Tree::build(unit(), usize::MAX, corner).unwrap().refined().len(), 5);
}

#[test]
fn arrays_are_not_padded_to_a_cube() {
    for (shape, leaves, depth) in [([1024, 8, 8], 128, 7), ([257; 3], 35937, 6), ([1, 2, 3], 1, 0)]
    {
        let tree = Tree::covering(shape, 0.1, usize::MAX).unwrap();
        assert_eq!((tree.leaves().len(), tree.depth()), (leaves, depth));
        assert_eq!(tree.domain().cell_width(depth), 0.1);
    }
}

#[test]
fn cell_centres_span_the_domain() {
    assert_eq!(unit().cell_centre(Key::ROOT, [0, 7, -1]), [-0.875, 0.875, -1.125]);
    assert_eq!(unit().cell_centre(Key::ROOT.child(1), [0, 7, 0]), [0.0625, -0.0625, -0.9375]);
}

#[test]
fn impossible_trees_are_refused() {
    let too_many = Error::TooManyLeaves { limit: 5000 };
    assert_eq!(Tree::build(unit(), 5000, |key| key.level() < 15).unwrap_err(), too_many);
    assert_eq!(Tree::covering([usize::MAX; 3], 1.0, 5000).unwrap_err(), too_many);
    let endless = |key: Key| key.position() == [0; 3];
    assert_eq!(Tree::build(unit(), 5000, endless).unwrap_err(), Error::TooDeep);
    assert_eq!(Tree::covering([1 << 24, 1, 1], 1.0, usize::MAX).unwrap_err(), Error::TooDeep);
    assert_eq!(Tree::covering([4, 0, 4], 1.0, 1).unwrap_err(), Error::EmptyArray([4, 0, 4]));
    for width in [0.0, -1.0, f64::NAN, 1e300] {
        assert!(matches!(Domain::centred(width), Err(Error::Width(_))));
    }
}
