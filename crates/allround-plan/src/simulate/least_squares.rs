//! Levenberg and Marquardt's method, for a few parameters that vary on a scale of about 1.

const MOST_STEPS: usize = 40;
/// For slopes. It is wide, because the model's times have kinks where the bottleneck changes.
const PROBE: f64 = 0.05;
/// The search ends with a step that gains less than this share.
const LEAST_GAIN: f64 = 1e-3;
const DAMPINGS: [f64; 6] = [0.01, 0.1, 1.0, 10.0, 100.0, 1000.0];

/// The point near `point` where the sum of the squared `residuals` is least, and that sum.
pub fn minimize(mut point: Vec<f64>, residuals: impl Fn(&[f64]) -> Vec<f64>) -> (Vec<f64>, f64) {
    let mut here = residuals(&point);
    for _ in 0..MOST_STEPS {
        let slope = |axis: usize| {
            let mut moved = point.clone();
            moved[axis] += PROBE;
            residuals(&moved).iter().zip(&here).map(|(there, here)| (there - here) / PROBE).collect()
        };
        let slopes: Vec<Vec<f64>> = (0..point.len()).map(slope).collect();
        let trial = |damping| {
            let moved: Vec<_> = point.iter().zip(step(&slopes, &here, damping)).map(|(at, by)| at - by).collect();
            (residuals(&moved), moved)
        };
        let trials = DAMPINGS.map(trial).into_iter();
        let better = trials.filter(|(there, _)| dot(there, there) < (1.0 - LEAST_GAIN) * dot(&here, &here));
        let Some(best) = better.min_by(|(one, _), (other, _)| dot(one, one).total_cmp(&dot(other, other))) else {
            break;
        };
        (here, point) = best;
    }
    (point, dot(&here, &here))
}

/// Solves the damped normal equations. They are positive definite, so elimination needs no pivoting.
fn step(slopes: &[Vec<f64>], residuals: &[f64], damping: f64) -> Vec<f64> {
    let equation = |own: &Vec<f64>| slopes.iter().map(|other| dot(own, other)).chain([dot(own, residuals)]).collect();
    let mut rows: Vec<Vec<f64>> = slopes.iter().map(equation).collect();
    rows.iter_mut().enumerate().for_each(|(index, row)| row[index] += damping);
    for index in 0..rows.len() {
        let pivot: Vec<_> = rows[index].iter().map(|value| value / rows[index][index]).collect();
        for row in &mut rows {
            let factor = row[index];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[index] = pivot;
    }
    rows.iter().map(|row| row[slopes.len()]).collect()
}

fn dot(one: &[f64], other: &[f64]) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}
