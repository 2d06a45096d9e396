// Each method draws for a batch `x` of [B, 3, 4] in another layout, and returns the draws with the batch first.
struct Draws { scale: Tensor<f32, 1> }

impl Draws {
    fn new() -> Draws { Draws(Tensor::ones([4], true)) }

    fn batch_first(self, x: Tensor) -> Tensor { x.dropout(0.5) }

    fn time_first(self, x: Tensor) -> Tensor { x.transpose(0, 1).dropout(0.5).transpose(0, 1) }

    fn batch_last(self, x: Tensor) -> Tensor { x.permute([1, 2, 0]).dropout(0.5).permute([2, 0, 1]) }

    fn merged(self, x: Tensor) -> Tensor { x.reshape([-1, 4]).dropout(0.5).reshape([-1, 3, 4]) }

    fn merged_time_first(self, x: Tensor) -> Tensor {
        let h = (x.transpose(0, 1).reshape([-1, 4]) * self.scale).relu();
        h.dropout(0.5).reshape([3, -1, 4]).transpose(0, 1)
    }

    fn merged_in_the_middle(self, x: Tensor) -> Tensor {
        let heads = x.transpose(0, 1).reshape([-1, 4]).reshape([-1, 2]).transpose(0, 1);
        heads.dropout(0.5).transpose(0, 1).reshape([3, -1, 4]).transpose(0, 1)
    }

    fn two_views(self, x: Tensor) -> Tensor {
        let both = Tensor::cat([x, x], 0).dropout(0.5);
        both.narrow(0, 0, x.dim(0)) + 2.0 * both.narrow(0, x.dim(0), x.dim(0))
    }

    fn recomputed(self, x: Tensor) -> Tensor {
        let h = Param::checkpoint(self.batch_first, x.transpose(0, 1).reshape([-1, 4]));
        h.reshape([3, -1, 4]).transpose(0, 1)
    }

    fn fresh(self, x: Tensor) -> Tensor { Tensor::randn([3, x.dim(0), 4]).transpose(0, 1) }

    fn alike(self, x: Tensor) -> Tensor {
        Tensor::rand_like(x.transpose(0, 1).reshape([-1])).reshape([3, -1, 4]).transpose(0, 1)
    }

    fn row_by_row(self, x: Tensor) -> Tensor {
        let mut h = x.clone();
        for row in 0..x.dim(0) {
            h = h.with_slice(0, row, x.narrow(0, row, 1).dropout(0.5));
        }
        h
    }

    fn on_weights(self, x: Tensor) -> Tensor { x * Tensor::randn([3, 4]) }

    fn pairs(self, x: Tensor) -> Tensor { Tensor::rand([x.dim(0), x.dim(0)]) }

    fn forward(self, x: Tensor) -> Tensor { self.merged_time_first(x) + self.fresh(x) * self.scale }
}
