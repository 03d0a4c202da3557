//! Compares LBP with scikit-image, and the lasso solver with scikit-learn.

use nirmatch::decision::sparse_coding;
use nirmatch::ensemble::compute_lbp_bins;
use nirmatch::vision::PixelBuffer;
use serde_json::json;

use crate::support::pipeline::generate_noise;
use crate::support::python::run_python_with_json;

#[test]
#[ignore = "needs Python with scikit-image"]
fn lbp_bins_match_scikit_image() {
    const SCRIPT: &str = "
import numpy as np
from skimage.feature import local_binary_pattern
result = local_binary_pattern(np.array(given, np.uint8).reshape(-1, 61), 8, 2, 'nri_uniform')
result = result.astype(int).ravel().tolist()";
    let mut rng = fastrand::Rng::with_seed(1);
    let noisy: Vec<_> = (0..61 * 80).map(|_| rng.u8(..)).collect();
    let compute_wave =
        |index: usize| ((index % 61) as f32 * 0.31).sin() * ((index / 61) as f32 * 0.23).cos();
    let smooth =
        (0..61 * 80).map(|index| (120.0 + 110.0 * compute_wave(index)) as u8 + rng.u8(..3));
    for pixels in [smooth.collect(), noisy] {
        let expected: Vec<u8> = run_python_with_json(SCRIPT, &json!(pixels));
        let actual = compute_lbp_bins(&PixelBuffer::new(61, 80, pixels));
        let mismatch_count = actual.iter().zip(&expected).filter(|(a, b)| a != b).count();
        assert_eq!((mismatch_count, actual.len()), (0, expected.len()));
    }
}

#[test]
#[ignore = "needs Python with scikit-learn"]
fn lasso_matches_scikit_learn() {
    // scikit-learn's objective is ours divided by twice the row count.
    const SCRIPT: &str = "
import numpy as np
from sklearn.linear_model import Lasso
y = np.array(given['target'])
lasso = Lasso(0.95 / (2 * len(y)), fit_intercept=False, tol=1e-12, max_iter=10**6)
result = lasso.fit(np.array(given['columns']).T, y).coef_.tolist()";
    let mut rng = fastrand::Rng::with_seed(2);
    for (row_count, column_count) in [(38, 20), (78, 64), (101, 400)] {
        let columns: Vec<_> =
            (0..column_count).map(|_| generate_noise(&mut rng, row_count)).collect();
        let mut target = generate_noise(&mut rng, row_count);
        target.iter_mut().zip(&columns[3]).for_each(|(value, column_value)| *value += column_value);
        let input = json!({ "columns": columns, "target": target });
        let expected: Vec<f32> = run_python_with_json(SCRIPT, &input);
        let actual = sparse_coding::solve_lasso(
            &columns.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            &target,
            0.95,
        );
        assert!(expected.iter().filter(|&&x| x != 0.0).count() > 3);
        assert!(expected.contains(&0.0));
        for (actual, expected) in actual.iter().zip(&expected) {
            assert!((actual - expected).abs() < 1e-3, "{actual} for {expected}");
        }
    }
}
