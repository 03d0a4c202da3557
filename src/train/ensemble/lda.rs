//! PCA followed by linear discriminant analysis (Fisherfaces).

use faer::{Mat, MatRef, Side};

use crate::train::Error;

/// Extra axes in the randomized PCA, so that the last requested ones also converge.
const PCA_OVERSAMPLING: usize = 10;
const POWER_ITERATION_COUNT: usize = 3;
/// The fraction of the mean scatter added to the within-class scatter, so that duplicate images do
/// not make it singular.
const RIDGE_FRACTION: f64 = 1e-5;

pub struct LdaProjection {
    /// The mean vector, subtracted before projecting.
    pub mean: Vec<f32>,
    /// Most discriminative first, scaled to unit within-class scatter.
    pub directions: Vec<Vec<f32>>,
}

impl LdaProjection {
    /// Fits to `images`, a concatenation of equal-length vectors. `labels` holds each one's class,
    /// numbered from zero without gaps. PCA first reduces them to `components` dimensions, which
    /// must be less than both their count and their length.
    pub fn fit(
        mut images: Vec<f32>,
        labels: &[usize],
        components: usize,
        rng: &mut fastrand::Rng,
    ) -> Result<Self, Error> {
        let length = images.len() / labels.len();
        let mut mean = vec![0.0; length];
        for image in images.chunks_exact(length) {
            mean.iter_mut().zip(image).for_each(|(sum, value)| *sum += value);
        }
        mean.iter_mut().for_each(|sum| *sum /= labels.len() as f32);
        for image in images.chunks_exact_mut(length) {
            image.iter_mut().zip(&mean).for_each(|(value, mean)| *value -= mean);
        }

        let images = MatRef::from_column_major_slice(&images, length, labels.len());
        let axes = compute_principal_axes(images, components, rng)?;
        let points = to_f64((axes.transpose() * images).as_ref());
        let directions = &axes * to_f32(compute_discriminants(points, labels)?.as_ref());
        let columns = (0..directions.ncols()).map(|index| directions.col_as_slice(index).to_vec());
        Ok(Self { mean, directions: columns.collect() })
    }
}

/// Computes the top `count` axes of centered `images` by randomized subspace iteration, which is
/// linear in the number of images where a full decomposition is cubic.
fn compute_principal_axes(
    images: MatRef<f32>,
    count: usize,
    rng: &mut fastrand::Rng,
) -> Result<Mat<f32>, Error> {
    let axis_count = (count + PCA_OVERSAMPLING).min(images.ncols());
    let mut basis = Mat::from_fn(images.ncols(), axis_count, |_, _| rng.f32() - 0.5);
    for _ in 0..POWER_ITERATION_COUNT {
        let product = images.transpose() * (images * &basis);
        basis = product.qr().compute_thin_Q();
    }
    let span = images * &basis;
    let whitening = compute_whitening(to_f64((span.transpose() * &span).as_ref()), count)?;
    Ok(&span * to_f32(whitening.as_ref()))
}

/// Solves the generalized eigenproblem `between v = λ within v` for the top `classes - 1` vectors.
fn compute_discriminants(mut points: Mat<f64>, labels: &[usize]) -> Result<Mat<f64>, Error> {
    let (dimension, count) = (points.nrows(), labels.iter().max().map_or(0, |last| last + 1));
    let mut sizes = vec![0.0; count];
    labels.iter().for_each(|&label| sizes[label] += 1.0);
    let mut means = Mat::<f64>::zeros(dimension, count);
    for (index, &label) in labels.iter().enumerate() {
        for (mean, value) in
            means.col_as_slice_mut(label).iter_mut().zip(points.col_as_slice(index))
        {
            *mean += value / sizes[label];
        }
    }
    for (index, &label) in labels.iter().enumerate() {
        for (value, mean) in
            points.col_as_slice_mut(index).iter_mut().zip(means.col_as_slice(label))
        {
            *value -= mean;
        }
    }
    // As in the paper, the between-class scatter weights classes equally, regardless of size.
    let center = |row| (0..count).map(|label| means[(row, label)]).sum::<f64>() / count as f64;
    let center: Vec<_> = (0..dimension).map(center).collect();
    let centered_means =
        Mat::from_fn(dimension, count, |row, label| means[(row, label)] - center[row]);

    let mut within = &points * points.transpose();
    let scatter = (points.squared_norm_l2() + centered_means.squared_norm_l2()) / dimension as f64;
    (0..dimension).for_each(|index| within[(index, index)] += RIDGE_FRACTION * scatter);
    let whitening = compute_whitening(within, dimension)?;
    let centered_means = whitening.transpose() * &centered_means;
    let (_, eigenvectors) = compute_top_eigenpairs(
        &centered_means * centered_means.transpose(),
        dimension.min(count - 1),
    )?;
    Ok(&whitening * &eigenvectors)
}

/// Returns the top `count` eigenvectors, each divided by the square root of its eigenvalue.
fn compute_whitening(symmetric: Mat<f64>, count: usize) -> Result<Mat<f64>, Error> {
    let (values, mut vectors) = compute_top_eigenpairs(symmetric, count)?;
    for (index, value) in values.iter().enumerate() {
        // Smaller eigenvalues are rounding error, so their directions are not amplified.
        let root = value.max(1e-7 * values[0]).max(1e-12).sqrt();
        vectors.col_as_slice_mut(index).iter_mut().for_each(|entry| *entry /= root);
    }
    Ok(vectors)
}

/// Returns the `count` largest eigenvalues in descending order, and their eigenvectors.
fn compute_top_eigenpairs(
    symmetric: Mat<f64>,
    count: usize,
) -> Result<(Vec<f64>, Mat<f64>), Error> {
    let decomposition = symmetric.self_adjoint_eigen(Side::Lower).map_err(|_| {
        Error::Data("the LDA eigendecomposition failed; train on different subjects".into())
    })?;
    let (values, vectors, size) =
        (decomposition.S().column_vector(), decomposition.U(), symmetric.nrows());
    Ok((
        (0..count).map(|index| values[size - 1 - index]).collect(),
        Mat::from_fn(size, count, |row, index| vectors[(row, size - 1 - index)]),
    ))
}

fn to_f64(matrix: MatRef<f32>) -> Mat<f64> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)].into())
}

fn to_f32(matrix: MatRef<f64>) -> Mat<f32> {
    Mat::from_fn(matrix.nrows(), matrix.ncols(), |row, column| matrix[(row, column)] as f32)
}
