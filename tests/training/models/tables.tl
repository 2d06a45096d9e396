// The row of the first id, times the mean of the other ids' rows.
struct Pairs { table: Tensor<f32, 2>, gain: Tensor<f32, 1> }

impl Pairs {
    fn new(count: i64) -> Pairs { Pairs(Tensor::randn([count, 3], true), Tensor::ones([3], true)) }

    fn forward(self, ids: Tensor<i64, [B, 4]>) -> Tensor<f32, [B, 3]> {
        ids.select(1, 0).embedding(self.table) * ids.narrow(1, 1, 3).embedding(self.table).mean(1) * self.gain
    }
}

// Every row of the table also counts in another way.
struct Tied { table: Tensor<f32, 2> }

impl Tied {
    fn new(count: i64) -> Tied { Tied(Tensor::randn([count, 3], true)) }

    fn forward(self, ids: Tensor<i64, [B, 4]>) -> Tensor<f32, [B, 3]> {
        ids.embedding(self.table).mean(1) + self.table.sum(0)
    }
}

struct Narrow { table: Tensor<bf16, 2> }

impl Narrow {
    fn new(count: i64) -> Narrow { Narrow((Tensor::ones([count, 3]) as bf16).detach(true)) }

    fn forward(self, ids: Tensor<i64, [B, 4]>) -> Tensor<f32, [B, 3]> { ids.select(1, 0).embedding(self.table) as f32 }
}
