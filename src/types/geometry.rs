//! Points, rectangles and similarity transforms. Integer coordinates are pixel centers.

/// A position in pixels: x to the right, y down.
pub type Point = [f32; 2];

/// An axis-aligned rectangle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rect {
    pub center: Point,
    /// `[width, height]`.
    pub size: [f32; 2],
}

impl Rect {
    /// The top left corner.
    pub fn min(&self) -> Point {
        [0, 1].map(|axis| self.center[axis] - self.size[axis] / 2.0)
    }

    /// The bottom right corner.
    pub fn max(&self) -> Point {
        [0, 1].map(|axis| self.center[axis] + self.size[axis] / 2.0)
    }

    pub fn area(&self) -> f32 {
        self.size[0] * self.size[1]
    }

    /// The area of the intersection over the area of the smaller rectangle.
    pub(crate) fn overlap_ratio(&self, other: &Self) -> f32 {
        let [width, height] = [0, 1].map(|axis| {
            let start = self.min()[axis].max(other.min()[axis]);
            (self.max()[axis].min(other.max()[axis]) - start).max(0.0)
        });
        width * height / self.area().min(other.area())
    }
}

/// A rotation and a uniform scaling, followed by a translation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SimilarityTransform {
    /// `[scale * cos(angle), scale * sin(angle)]`.
    linear: [f32; 2],
    translation: Point,
}

impl SimilarityTransform {
    /// Returns the transform with `scale` and `angle` that maps `from` to `to`.
    pub fn new(scale: f32, angle: f32, from: Point, to: Point) -> Self {
        Self::from_linear([scale * angle.cos(), scale * angle.sin()], from, to)
    }

    /// Maps a region that was downscaled by `factor` back to its source, where it starts at `origin`.
    pub fn from_downscale(factor: f32, origin: Point) -> Self {
        Self::new(factor, 0.0, [-0.5; 2], origin.map(|value| value - 0.5))
    }

    /// Returns the least-squares (Procrustes) transform from the points `from` to the points `to`.
    pub fn fit(from: &[Point], to: &[Point]) -> Self {
        let [from_mean, to_mean] = [from, to].map(|points| {
            [0, 1].map(|axis| points.iter().map(|p| p[axis]).sum::<f32>() / points.len() as f32)
        });
        let (mut dot, mut cross, mut squared_norm) = (0.0, 0.0, 0.0);
        for (p, q) in from.iter().zip(to) {
            let [x, y] = [p[0] - from_mean[0], p[1] - from_mean[1]];
            let [u, v] = [q[0] - to_mean[0], q[1] - to_mean[1]];
            dot += x * u + y * v;
            cross += x * v - y * u;
            squared_norm += x * x + y * y;
        }
        Self::from_linear([dot / squared_norm, cross / squared_norm], from_mean, to_mean)
    }

    fn from_linear(linear: [f32; 2], from: Point, to: Point) -> Self {
        let mut transform = Self { linear, translation: [0.0; 2] };
        let [x, y] = transform.apply(from);
        transform.translation = [to[0] - x, to[1] - y];
        transform
    }

    #[inline]
    pub fn apply(&self, [x, y]: Point) -> Point {
        let ([a, b], [dx, dy]) = (self.linear, self.translation);
        [a * x - b * y + dx, b * x + a * y + dy]
    }

    /// Composes this transform with `next`, which is applied second.
    pub fn then(&self, next: &Self) -> Self {
        let ([a, b], [c, d]) = (self.linear, next.linear);
        Self { linear: [a * c - b * d, a * d + b * c], translation: next.apply(self.translation) }
    }

    pub fn inverse(&self) -> Self {
        let [a, b] = self.linear;
        let determinant = a * a + b * b;
        let linear = [a / determinant, -b / determinant];
        Self::from_linear(linear, self.translation, [0.0; 2])
    }

    pub fn scale(&self) -> f32 {
        self.linear[0].hypot(self.linear[1])
    }

    pub fn angle(&self) -> f32 {
        self.linear[1].atan2(self.linear[0])
    }

    /// The axis-aligned bounds of a square of `size` pixels at the origin, after the transform.
    pub fn bounding_rect(&self, size: f32) -> Rect {
        let [a, b] = self.linear;
        Rect { center: self.apply([(size - 1.0) / 2.0; 2]), size: [size * (a.abs() + b.abs()); 2] }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fit_recovers_invertible_transform() {
        let expected = SimilarityTransform::new(2.5, 0.7, [3.0, 4.0], [-20.0, 9.0]);
        let points = [[0.0, 0.0], [10.0, 1.0], [4.0, 8.0]];
        let fitted = SimilarityTransform::fit(&points, &points.map(|point| expected.apply(point)));
        assert!((fitted.scale() - 2.5).abs() < 1e-5 && (fitted.angle() - 0.7).abs() < 1e-5);

        let [x, y] = expected.then(&fitted.inverse()).apply([7.0, -2.0]);
        assert!((x - 7.0).abs() < 1e-4 && (y + 2.0).abs() < 1e-4);
    }
}
