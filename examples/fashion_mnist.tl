// Trains a classifier on Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), reading the IDX files' bytes itself.
// FOLDER holds the four files, unpacked with `gunzip`.
//
//     tlflow run examples/fashion_mnist.tl -- FOLDER [EPOCHS] [WEIGHTS.safetensors]

use nn::*;

// An IDX file is two zero bytes, a type, a rank, a big-endian size for each axis, and then the elements.
fn read_idx(path: String) -> Result<Tensor, String> {
    let bytes = File::read_binary(path)?;
    if bytes.len() < 4 || bytes[0] != 0 || bytes[1] != 0 || bytes[2] != 0x08 {
        return Err(path + " is not an IDX file of bytes");
    }
    let rank = bytes[3] as i64;
    let mut shape: Vec<i64> = Vec::new();
    for axis in 0..rank {
        let mut size = 0;
        for at in 0..4 {
            size = size * 256 + bytes[4 + 4 * axis + at];
        }
        shape.push(size);
    }
    Ok(Tensor::from_vec_u8_offset(bytes, shape, 4 + 4 * rank))
}

struct Split { images: Tensor<f32, [N, _]>, labels: Tensor<i64, [N]> }

fn read_split(prefix: String) -> Result<Split, String> {
    let images = read_idx(prefix + "-images-idx3-ubyte")?;
    let labels = read_idx(prefix + "-labels-idx1-ubyte")?;
    Ok(Split(images.flatten(1) / 255.0, labels.to_i64()))
}

struct Classifier { hidden: Linear, output: Linear }

impl Classifier {
    fn new(inputs: i64) -> Classifier {
        Classifier(Linear::new(inputs, 256), Linear::new(256, 10))
    }

    fn forward(self, images: Tensor<f32, [B, _]>) -> Tensor<f32, [B, 10]> {
        self.output.forward(self.hidden.forward(images).relu())
    }

    fn accuracy(self, split: Split) -> f32 {
        (self.forward(split.images).argmax(1) == split.labels).to_f32().mean().item()
    }
}

fn main() -> Result<(), String> {
    if args_count() == 0 {
        return Err("name the folder of the IDX files after `--`");
    }
    let train = read_split(args_get(0) + "/train")?;
    let test = read_split(args_get(0) + "/t10k")?;
    let epochs = if args_count() > 1 { args_get(1).to_i64() } else { 10 };

    let model = Classifier::new(train.images.dim(1));
    Param::register_modules(model);
    let batches = train.images.len() / 64;
    for epoch in 0..epochs {
        for batch in 0..batches {
            let logits = model.forward(train.images.slice(64 * batch, 64));
            logits.cross_entropy(train.labels.slice(64 * batch, 64)).backward();
            let progress = Param::step() as f32 / (epochs * batches) as f32;
            Param::update_all(0.3 * (1.0 - progress));
        }
        println("epoch {}: test accuracy {}", epoch + 1, model.accuracy(test));
    }
    if args_count() > 2 {
        Param::save(model, args_get(2));
    }
    Ok(())
}
