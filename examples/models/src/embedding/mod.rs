//! Sentence embeddings: the mean of BERT's token states, scaled to length 1.

mod bert;

use anyhow::{Error, Result, ensure};
use bert::Bert;
use kernweave::prelude::*;
use serde::Deserialize;
use tokenizers::{Tokenizer, TruncationParams};

use crate::files::read_tokenizer;
use crate::weights::Weights;
use crate::{Model, Target, read_json};

const MAX_BATCH: usize = 32;

/// A sentence encoder on a device.
pub struct Embedder {
    tokenizer: Tokenizer,
    width: usize,
    /// For any number of sentences and of tokens.
    plan: Plan,
}

#[derive(Deserialize)]
struct SentenceConfig {
    max_seq_length: usize,
}

impl Embedder {
    /// Loads and compiles a sentence-transformers model that pools by the mean.
    pub fn load(model: &Model, target: &Target) -> Result<Self> {
        let config: bert::Config = read_json(&model.file("config.json")?)?;
        let sentences: SentenceConfig = read_json(&model.file("sentence_bert_config.json")?)?;
        let max_tokens = sentences.max_seq_length.min(config.max_position_embeddings);
        ensure!(max_tokens > 2, "a limit of {max_tokens} tokens leaves no room for text");
        let mut tokenizer = read_tokenizer(model)?;
        let truncation = TruncationParams { max_length: max_tokens, ..Default::default() };
        tokenizer.with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
        let bert = Bert::load(config, &Weights::read(model, target)?)?;
        let width = bert.config.hidden_size;
        let bounds = [("sentences", 1..=MAX_BATCH), ("tokens", 1..=max_tokens)];
        let plan = target.compile_sized(&bounds, move |graph, sizes| {
            build(graph, &bert, sizes["sentences"], sizes["tokens"]);
        })?;
        Ok(Self { tokenizer, width, plan })
    }

    /// A unit vector for each text. Of a text that is too long for the model, the start counts.
    pub fn embed(&mut self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let mut sentences = Vec::new();
        for (place, text) in texts.iter().enumerate() {
            let encoding = self.tokenizer.encode(text.as_str(), true).map_err(Error::from_boxed)?;
            sentences.push((place, encoding.get_ids().to_vec()));
        }
        // A batch is as long as its longest sentence, so those of like length go together.
        sentences.sort_by_key(|(_, ids)| ids.len());
        let mut embeddings = vec![Vec::new(); texts.len()];
        for batch in sentences.chunks(MAX_BATCH) {
            let rows = self.embed_batch(&Vec::from_iter(batch.iter().map(|(_, ids)| &ids[..])))?;
            for ((place, _), row) in batch.iter().zip(rows.chunks(self.width)) {
                embeddings[*place] = row.to_vec();
            }
        }
        Ok(embeddings)
    }

    /// The plan, at the sizes of the last batch.
    pub fn plan(&mut self) -> &mut Plan {
        &mut self.plan
    }

    fn embed_batch(&mut self, sentences: &[&[u32]]) -> Result<Vec<f32>> {
        let tokens = sentences.iter().map(|ids| ids.len()).fold(1, usize::max);
        let mut ids = vec![0; sentences.len() * tokens];
        for (row, sentence) in ids.chunks_mut(tokens).zip(sentences) {
            row[..sentence.len()].copy_from_slice(sentence);
        }
        // The lengths tell the plan the number of sentences, and the ids then that of tokens.
        self.plan
            .write("lengths", &Vec::from_iter(sentences.iter().map(|ids| ids.len() as i64)))?;
        self.plan.write("ids", &ids)?;
        self.plan.run()?;
        Ok(self.plan.read("embeddings")?)
    }
}

fn build(graph: &Graph, bert: &Bert, sentences: usize, tokens: usize) {
    let ids = graph.input("ids", DType::U32, [sentences, tokens]);
    let lengths = graph.input("lengths", DType::I64, [sentences]);
    let states = bert.encode(ids, lengths).cast(DType::F32);
    let is_text = graph.arange(tokens).lt(lengths.insert_axis(1));
    // The sum has the mean's direction.
    let sums = is_text.insert_axis(2).select(states, 0.0).sum([1]);
    graph.output("embeddings", sums / (sums * sums).sum([1]).sqrt().insert_axis(1));
}
