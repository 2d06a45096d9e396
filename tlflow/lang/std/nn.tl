// Layers with PyTorch's field names, layouts and initial distributions, so that weights move both ways.
// Sequences are batch first, and images are [batch, channels, height, width].

// A parameter drawn evenly from -bound..bound.
fn uniform_parameter(shape: Tensor<i64, 1>, bound: f32) -> Tensor {
    ((Tensor::rand(shape) * 2.0 - 1.0) * bound).detach(true)
}

// A parameter drawn from a normal distribution around zero.
fn normal_parameter(shape: Tensor<i64, 1>, deviation: f32) -> Tensor {
    (Tensor::randn(shape) * deviation).detach(true)
}

// A parameter of a layer in which each output reads `fan_in` inputs.
fn fan_in_parameter(shape: Tensor<i64, 1>, fan_in: i64) -> Tensor {
    uniform_parameter(shape, 1.0 / (fan_in.max(1) as f32).sqrt())
}

fn optional_bias(wanted: bool, outputs: i64, fan_in: i64) -> Option<Tensor> {
    if wanted { Some(fan_in_parameter([outputs], fan_in)) } else { None }
}

fn plus_bias(x: Tensor, bias: Option<Tensor>, shape: Tensor<i64, 1>) -> Tensor {
    if let Some(values) = bias { x + values.reshape(shape) } else { x }
}

struct Linear { weight: Tensor<f32, 2>, bias: Option<Tensor> }

impl Linear {
    fn new(inputs: i64, outputs: i64, bias: bool = true) -> Linear {
        Linear(fan_in_parameter([outputs, inputs], inputs), optional_bias(bias, outputs, inputs))
    }

    fn forward(self, x: Tensor) -> Tensor {
        plus_bias(x.linear(self.weight), self.bias, [-1])
    }
}

struct Conv1d { weight: Tensor<f32, 3>, bias: Option<Tensor>, stride: i64, padding: i64, dilation: i64, groups: i64 }

impl Conv1d {
    fn new(
        inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1, padding: i64 = 0,
        dilation: i64 = 1, groups: i64 = 1, bias: bool = true,
    ) -> Conv1d {
        let fan_in = group_width(inputs, outputs, groups) * kernel;
        let weight = fan_in_parameter([outputs, inputs / groups, kernel], fan_in);
        Conv1d(weight, optional_bias(bias, outputs, fan_in), stride, padding, dilation, groups)
    }

    fn forward(self, x: Tensor<f32, 3>) -> Tensor<f32, 3> {
        plus_bias(x.conv1d(self.weight, self.padding, self.stride, self.dilation, self.groups), self.bias, [-1, 1])
    }
}

struct Conv2d { weight: Tensor<f32, 4>, bias: Option<Tensor>, stride: i64, padding: i64, dilation: i64, groups: i64 }

impl Conv2d {
    fn new(
        inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1, padding: i64 = 0,
        dilation: i64 = 1, groups: i64 = 1, bias: bool = true,
    ) -> Conv2d {
        let fan_in = group_width(inputs, outputs, groups) * kernel * kernel;
        let weight = fan_in_parameter([outputs, inputs / groups, kernel, kernel], fan_in);
        Conv2d(weight, optional_bias(bias, outputs, fan_in), stride, padding, dilation, groups)
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        plus_bias(x.conv2d(self.weight, self.padding, self.stride, self.dilation, self.groups), self.bias, [-1, 1, 1])
    }
}

struct Conv3d { weight: Tensor<f32, 5>, bias: Option<Tensor>, stride: i64, padding: i64, dilation: i64, groups: i64 }

impl Conv3d {
    fn new(
        inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1, padding: i64 = 0,
        dilation: i64 = 1, groups: i64 = 1, bias: bool = true,
    ) -> Conv3d {
        let fan_in = group_width(inputs, outputs, groups) * kernel * kernel * kernel;
        let weight = fan_in_parameter([outputs, inputs / groups, kernel, kernel, kernel], fan_in);
        Conv3d(weight, optional_bias(bias, outputs, fan_in), stride, padding, dilation, groups)
    }

    fn forward(self, x: Tensor<f32, 5>) -> Tensor<f32, 5> {
        x.conv3d(self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
    }
}

// As in PyTorch, a transposed convolution's first values are scaled by its outputs, and not by its inputs.
struct ConvTranspose1d {
    weight: Tensor<f32, 3>, bias: Option<Tensor>, stride: i64, padding: i64, output_padding: i64, groups: i64, dilation: i64,
}

impl ConvTranspose1d {
    fn new(
        inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1, padding: i64 = 0,
        output_padding: i64 = 0, groups: i64 = 1, bias: bool = true, dilation: i64 = 1,
    ) -> ConvTranspose1d {
        let fan_in = group_width(outputs, inputs, groups) * kernel;
        let weight = fan_in_parameter([inputs, outputs / groups, kernel], fan_in);
        ConvTranspose1d(weight, optional_bias(bias, outputs, fan_in), stride, padding, output_padding, groups, dilation)
    }

    fn forward(self, x: Tensor<f32, 3>) -> Tensor<f32, 3> {
        x.conv_transpose1d(self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation)
    }
}

struct ConvTranspose2d {
    weight: Tensor<f32, 4>, bias: Option<Tensor>, stride: i64, padding: i64, output_padding: i64, groups: i64, dilation: i64,
}

impl ConvTranspose2d {
    fn new(
        inputs: i64, outputs: i64, kernel: i64, stride: i64 = 1, padding: i64 = 0,
        output_padding: i64 = 0, groups: i64 = 1, bias: bool = true, dilation: i64 = 1,
    ) -> ConvTranspose2d {
        let fan_in = group_width(outputs, inputs, groups) * kernel * kernel;
        let weight = fan_in_parameter([inputs, outputs / groups, kernel, kernel], fan_in);
        ConvTranspose2d(weight, optional_bias(bias, outputs, fan_in), stride, padding, output_padding, groups, dilation)
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        x.conv_transpose2d(self.weight, self.bias, self.stride, self.padding, self.output_padding, self.groups, self.dilation)
    }
}

fn group_width(inputs: i64, outputs: i64, groups: i64) -> i64 {
    assert(groups > 0 && inputs % groups == 0 && outputs % groups == 0, "`groups` must divide both channel counts");
    inputs / groups
}

struct Embedding { weight: Tensor<f32, 2> }

impl Embedding {
    fn new(count: i64, width: i64) -> Embedding {
        Embedding(Tensor::randn([count, width], true))
    }

    fn forward(self, ids: Tensor) -> Tensor {
        ids.embedding(self.weight)
    }
}

struct LayerNorm { weight: Tensor<f32, 1>, bias: Option<Tensor>, eps: f32 }

impl LayerNorm {
    fn new(width: i64, eps: f32 = 1e-5, bias: bool = true) -> LayerNorm {
        LayerNorm(Tensor::ones([width], true), if bias { Some(Tensor::zeros([width], true)) } else { None }, eps)
    }

    fn forward(self, x: Tensor) -> Tensor {
        let bias = if let Some(values) = self.bias { values } else { Tensor::zeros_like(self.weight) };
        x.layer_norm(self.weight, bias, self.eps)
    }
}

struct RmsNorm { weight: Tensor<f32, 1>, eps: f32 }

impl RmsNorm {
    fn new(width: i64, eps: f32 = 1.1920929e-7) -> RmsNorm {
        RmsNorm(Tensor::ones([width], true), eps)
    }

    fn forward(self, x: Tensor) -> Tensor {
        x.rms_norm(self.weight, self.eps)
    }
}

// Normalises each channel of [batch, channels] or [batch, channels, length].
struct BatchNorm1d {
    weight: Tensor<f32, 1>, bias: Tensor<f32, 1>, running_mean: Tensor<f32, 1>, running_var: Tensor<f32, 1>,
    eps: f32, momentum: f32,
}

impl BatchNorm1d {
    fn new(channels: i64, eps: f32 = 1e-5, momentum: f32 = 0.1) -> BatchNorm1d {
        let shape = [channels];
        BatchNorm1d(Tensor::ones(shape, true), Tensor::zeros(shape, true), Tensor::zeros(shape), Tensor::ones(shape), eps, momentum)
    }

    fn forward(self, x: Tensor) -> Tensor {
        let (y, mean, variance) = x.batch_norm(
            self.weight, self.bias, self.running_mean, self.running_var, Param::training(), self.momentum, self.eps,
        );
        if Param::training() {
            self.running_mean = mean;
            self.running_var = variance;
        }
        y
    }
}

struct BatchNorm2d {
    weight: Tensor<f32, 1>, bias: Tensor<f32, 1>, running_mean: Tensor<f32, 1>, running_var: Tensor<f32, 1>,
    eps: f32, momentum: f32,
}

impl BatchNorm2d {
    fn new(channels: i64, eps: f32 = 1e-5, momentum: f32 = 0.1) -> BatchNorm2d {
        let norm = BatchNorm1d::new(channels);
        BatchNorm2d(norm.weight, norm.bias, norm.running_mean, norm.running_var, eps, momentum)
    }

    fn forward(self, x: Tensor<f32, 4>) -> Tensor<f32, 4> {
        let norm = BatchNorm1d(self.weight, self.bias, self.running_mean, self.running_var, self.eps, self.momentum);
        let y = norm.forward(x);
        self.running_mean = norm.running_mean;
        self.running_var = norm.running_var;
        y
    }
}

struct GroupNorm { weight: Option<Tensor>, bias: Option<Tensor>, groups: i64, eps: f32 }

impl GroupNorm {
    fn new(groups: i64, channels: i64, eps: f32 = 1e-5, affine: bool = true) -> GroupNorm {
        assert(groups > 0 && channels % groups == 0, "`groups` must divide the channels");
        if affine {
            GroupNorm(Some(Tensor::ones([channels], true)), Some(Tensor::zeros([channels], true)), groups, eps)
        } else {
            GroupNorm(None, None, groups, eps)
        }
    }

    fn forward(self, x: Tensor) -> Tensor {
        x.group_norm(self.groups, self.weight, self.bias, self.eps)
    }
}

// Each channel is a group of its own. There are no running statistics.
struct InstanceNorm1d { weight: Option<Tensor>, bias: Option<Tensor>, eps: f32 }

impl InstanceNorm1d {
    fn new(channels: i64, eps: f32 = 1e-5, affine: bool = false) -> InstanceNorm1d {
        let norm = GroupNorm::new(channels, channels, eps, affine);
        InstanceNorm1d(norm.weight, norm.bias, eps)
    }

    fn forward(self, x: Tensor<f32, [_, C, _]>) -> Tensor<f32, 3> {
        x.group_norm(C, self.weight, self.bias, self.eps)
    }
}

struct InstanceNorm2d { weight: Option<Tensor>, bias: Option<Tensor>, eps: f32 }

impl InstanceNorm2d {
    fn new(channels: i64, eps: f32 = 1e-5, affine: bool = false) -> InstanceNorm2d {
        let norm = GroupNorm::new(channels, channels, eps, affine);
        InstanceNorm2d(norm.weight, norm.bias, eps)
    }

    fn forward(self, x: Tensor<f32, [_, C, _, _]>) -> Tensor<f32, 4> {
        x.group_norm(C, self.weight, self.bias, self.eps)
    }
}

struct Dropout { p: f32 }

impl Dropout {
    fn new(p: f32 = 0.5) -> Dropout {
        Dropout(p)
    }

    fn forward(self, x: Tensor) -> Tensor {
        x.dropout(self.p, Param::training())
    }
}

// The weights stack the reset, update and candidate gates.
struct Gru { weight_ih_l0: Tensor<f32, 2>, weight_hh_l0: Tensor<f32, 2>, bias_ih_l0: Tensor<f32, 1>, bias_hh_l0: Tensor<f32, 1> }

impl Gru {
    fn new(inputs: i64, hidden: i64) -> Gru {
        let rows = 3 * hidden;
        Gru(
            fan_in_parameter([rows, inputs], hidden), fan_in_parameter([rows, hidden], hidden),
            fan_in_parameter([rows], hidden), fan_in_parameter([rows], hidden),
        )
    }

    // The hidden state after each position, starting from zeros.
    fn forward(self, x: Tensor<f32, [B, T, _]>) -> Tensor<f32, [B, T, _]> {
        let (states, last) = self.run(x, Tensor::zeros([B, self.weight_hh_l0.dim(1)]));
        states
    }

    // The hidden state after each position, and the last one.
    fn run(self, x: Tensor<f32, [B, T, _]>, hidden: Tensor<f32, [B, H]>) -> (Tensor<f32, 3>, Tensor<f32, 2>) {
        let driven = x.linear(self.weight_ih_l0) + self.bias_ih_l0;
        let mut states: Vec<Tensor> = Vec::new();
        let mut h = hidden;
        for t in 0..T {
            let input = driven.select(1, t);
            let echo = h.linear(self.weight_hh_l0) + self.bias_hh_l0;
            let reset = (input.narrow(1, 0, H) + echo.narrow(1, 0, H)).sigmoid();
            let update = (input.narrow(1, H, H) + echo.narrow(1, H, H)).sigmoid();
            let candidate = (input.narrow(1, 2 * H, H) + reset * echo.narrow(1, 2 * H, H)).tanh();
            h = candidate + update * (h - candidate);
            states.push(h);
        }
        (Tensor::stack(states, 1), h)
    }
}

// The weights stack the input, forget, candidate and output gates.
struct Lstm { weight_ih_l0: Tensor<f32, 2>, weight_hh_l0: Tensor<f32, 2>, bias_ih_l0: Tensor<f32, 1>, bias_hh_l0: Tensor<f32, 1> }

impl Lstm {
    fn new(inputs: i64, hidden: i64) -> Lstm {
        let rows = 4 * hidden;
        Lstm(
            fan_in_parameter([rows, inputs], hidden), fan_in_parameter([rows, hidden], hidden),
            fan_in_parameter([rows], hidden), fan_in_parameter([rows], hidden),
        )
    }

    // The hidden state after each position, starting from zeros.
    fn forward(self, x: Tensor<f32, [B, T, _]>) -> Tensor<f32, [B, T, _]> {
        let zeros = Tensor::zeros([B, self.weight_hh_l0.dim(1)]);
        let (states, hidden, cell) = self.run(x, zeros, zeros);
        states
    }

    // The hidden state after each position, the last one, and the last cell.
    fn run(
        self, x: Tensor<f32, [B, T, _]>, hidden: Tensor<f32, [B, H]>, cell: Tensor<f32, [B, H]>,
    ) -> (Tensor<f32, 3>, Tensor<f32, 2>, Tensor<f32, 2>) {
        let driven = x.linear(self.weight_ih_l0) + (self.bias_ih_l0 + self.bias_hh_l0);
        let mut states: Vec<Tensor> = Vec::new();
        let mut h = hidden;
        let mut c = cell;
        for t in 0..T {
            let gates = driven.select(1, t) + h.linear(self.weight_hh_l0);
            c = gates.narrow(1, H, H).sigmoid() * c + gates.narrow(1, 0, H).sigmoid() * gates.narrow(1, 2 * H, H).tanh();
            h = gates.narrow(1, 3 * H, H).sigmoid() * c.tanh();
            states.push(h);
        }
        (Tensor::stack(states, 1), h, c)
    }
}

// The keys and values that one attention layer has seen. `start` is where the next ones go.
struct KvCache { keys: Tensor<f32, 4>, values: Tensor<f32, 4>, start: i64 }

impl KvCache {
    fn new(batch: i64, context: i64, width: i64, heads: i64) -> KvCache {
        let shape = [batch, heads, context, width / heads];
        KvCache(Tensor::zeros(shape), Tensor::zeros(shape), 0)
    }

    // This cache, set to continue after its first `start` positions.
    fn at(self, start: i64) -> KvCache {
        self.start = start;
        self
    }

    // Stores the new keys and values, and returns all up to and including them.
    fn extend(self, keys: Tensor<f32, [_, _, T, _]>, values: Tensor<f32, [_, _, T, _]>) -> (Tensor<f32, 4>, Tensor<f32, 4>) {
        self.keys = self.keys.with_slice(2, self.start, keys);
        self.values = self.values.with_slice(2, self.start, values);
        (self.keys.narrow(2, 0, self.start + T), self.values.narrow(2, 0, self.start + T))
    }
}

fn split_heads(x: Tensor<f32, [B, T, D]>, heads: i64) -> Tensor<f32, 4> {
    x.reshape([B, T, heads, D / heads]).transpose(1, 2)
}

fn join_heads(x: Tensor<f32, [B, H, T, D]>) -> Tensor<f32, 3> {
    x.transpose(1, 2).reshape([B, T, H * D])
}

// A mask for causal attention, in which each query sees at most `reach` keys before its own. The queries are the last
// of the keys. With each token's position in its own example as the reach, examples can share a row.
fn within_reach(reach: Tensor<i64, [B, T]>, keys: i64) -> Tensor<bool, 3> {
    Tensor::arange(keys) >= (Tensor::arange(T) + (keys - T) - reach).unsqueeze(2)
}

// Self-attention over queries, keys and values that lie side by side on the last axis.
fn self_attention(
    qkv: Tensor<f32, 3>, heads: i64, causal: bool, cache: Option<KvCache> = None, mask: Option<Tensor> = None,
) -> Tensor<f32, 3> {
    let width = qkv.dim(2) / 3;
    let q = split_heads(qkv.narrow(2, 0, width), heads);
    let k = split_heads(qkv.narrow(2, width, width), heads);
    let v = split_heads(qkv.narrow(2, 2 * width, width), heads);
    let (k, v) = if let Some(past) = cache { past.extend(k, v) } else { (k, v) };
    join_heads(q.attention(k, v, causal, mask))
}

// What to add to the scores, for a mask of floats or one that is true where a key is to be ignored.
fn score_penalty(mask: Tensor) -> Tensor {
    if mask.is_floating_point() { mask } else { Tensor::where_cond(mask, -1.0 / 0.0, 0.0) }
}

// The two masks of PyTorch's layer as one. They are [batch, keys], and [queries, keys] or [batch * heads, queries, keys].
fn joined_masks(key_padding_mask: Option<Tensor<_, 2>>, attn_mask: Option<Tensor>, heads: i64) -> Option<Tensor> {
    let by_key = key_padding_mask.map(|mask: Tensor| score_penalty(mask).unsqueeze(1).unsqueeze(1));
    let by_pair = attn_mask.map(|mask: Tensor| {
        score_penalty(if mask.ndim() == 3 { mask.reshape([-1, heads, mask.dim(1), mask.dim(2)]) } else { mask })
    });
    match (by_key, by_pair) {
        (Some(first), Some(second)) => Some(first + second),
        (None, _) => by_pair,
        (_, None) => by_key,
    }
}

struct MultiheadAttention { in_proj_weight: Tensor<f32, 2>, in_proj_bias: Tensor<f32, 1>, out_proj: Linear, heads: i64 }

impl MultiheadAttention {
    fn new(width: i64, heads: i64) -> MultiheadAttention {
        assert(heads > 0 && width % heads == 0, "`heads` must divide the width");
        let weight = uniform_parameter([3 * width, width], (1.5 / (width as f32)).sqrt());
        let out_proj = Linear(fan_in_parameter([width, width], width), Some(Tensor::zeros([width], true)));
        MultiheadAttention(weight, Tensor::zeros([3 * width], true), out_proj, heads)
    }

    // Each position of `x` attends to `x`. As in PyTorch, a mask of `bool` is true where a key is to be ignored.
    fn forward(
        self, x: Tensor<f32, [B, T, D]>, causal: bool = false, cache: Option<KvCache> = None,
        key_padding_mask: Option<Tensor> = None, attn_mask: Option<Tensor> = None,
    ) -> Tensor<f32, [B, T, D]> {
        let qkv = x.linear(self.in_proj_weight) + self.in_proj_bias;
        let mask = joined_masks(key_padding_mask, attn_mask, self.heads);
        self.out_proj.forward(self_attention(qkv, self.heads, causal, cache, mask))
    }

    // Each position of `x` attends to `memory`.
    fn cross(
        self, x: Tensor<f32, [B, T, D]>, memory: Tensor<f32, [B, _, D]>,
        key_padding_mask: Option<Tensor> = None, attn_mask: Option<Tensor> = None,
    ) -> Tensor<f32, [B, T, D]> {
        let mask = joined_masks(key_padding_mask, attn_mask, self.heads);
        let mixed = self.project(x, 0).attention(self.project(memory, D), self.project(memory, 2 * D), false, mask);
        self.out_proj.forward(join_heads(mixed))
    }

    fn project(self, x: Tensor<f32, [_, _, D]>, row: i64) -> Tensor<f32, 4> {
        split_heads(x.linear(self.in_proj_weight.narrow(0, row, D)) + self.in_proj_bias.narrow(0, row, D), self.heads)
    }
}

// A low-rank correction to add to a frozen layer's output. It starts at zero.
struct Lora { lora_A: Linear, lora_B: Linear, scale: f32 }

impl Lora {
    fn new(inputs: i64, outputs: i64, rank: i64, alpha: f32 = 8.0) -> Lora {
        let up = Linear(Tensor::zeros([outputs, rank], true), None);
        Lora(Linear::new(inputs, rank, bias = false), up, alpha / (rank as f32))
    }

    fn forward(self, x: Tensor) -> Tensor {
        self.lora_B.forward(self.lora_A.forward(x) * self.scale)
    }
}
