//! The ledger's totals over time, for a chart. It has a bounded number of points.

use crate::protocol::SpendPoint;

const MOST_POINTS: usize = 400;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SpendCurve {
    points: Vec<SpendPoint>,
    /// How often the slices of time that each keep one point have doubled, from a millisecond.
    doublings: i32,
}

impl SpendCurve {
    pub fn points(&self) -> &[SpendPoint] {
        &self.points
    }

    pub fn add(&mut self, point: SpendPoint) {
        self.points.push(point);
        if self.points.len() <= MOST_POINTS {
            return;
        }
        // The last point of each slice stays, so that old and new are equally fine.
        loop {
            let slice = |it: &SpendPoint| (it.seconds * 1000.0 / 2_f64.powi(self.doublings)) as u64;
            let slices = self.points.chunk_by(|one, other| slice(one) >= slice(other));
            self.points = slices.filter_map(|points| points.last().copied()).collect();
            if self.points.len() <= MOST_POINTS / 2 {
                return;
            }
            self.doublings += 1;
        }
    }
}

#[test]
fn a_long_run_keeps_few_points_and_its_total() {
    let mut curve = SpendCurve::default();
    for reply in 1..=100_000 {
        curve.add(SpendPoint { seconds: f64::from(reply), cost: f64::from(reply), tokens: 0 });
    }
    let points = curve.points();
    assert!(points.len() <= MOST_POINTS);
    let widest_gap = points.windows(2).map(|it| it[1].seconds - it[0].seconds).fold(0.0, f64::max);
    assert!(widest_gap < 3_000.0, "{widest_gap}");
    assert!(points[0].seconds < 3_000.0 && points[points.len() - 1].cost == 100_000.0);
}
