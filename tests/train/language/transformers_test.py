"""Compares training, saved folders and generated text with Transformers and PEFT."""

import json
import os
import sys
import unittest

from language_jobs import GPT2, LLAMA, SIZES, LanguageTest, random_tokens, write_tokens

try:
    import peft
    import tokenizers
    import torch
    import transformers
except ModuleNotFoundError:
    sys.exit(77)

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()
Model = transformers.AutoModelForCausalLM

# A sample is longer than the CPU's block of queries, and 3 ranks get unequal shares.
LENGTH, BATCH, STEPS = 70, 4, 3
RECIPE = f"--seq-len {LENGTH} --global-batch {BATCH} --steps {STEPS} --no-shuffle --dropout 0"
RECIPE += " --optimizer adamw --lr 0.01 --betas 0.8,0.9 --weight-decay 0.1 --schedule constant"
RECIPE += " --clip-norm 0.5"
HAS_DOUBLE = bool(os.environ.get("ROUNDEL_TEST_DOUBLE_TRAIN"))

LLAMA3_ROPE = {"rope_type": "llama3", "factor": 4.0, "original_max_position_embeddings": 32}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
QWEN2 = SIZES | {"model_type": "qwen2", "hidden_size": 36, "num_attention_heads": 6}
CONFIGS = {
    "gpt2": GPT2 | {"scale_attn_by_inverse_layer_idx": True},
    "llama": LLAMA | {"rope_theta": 50.0, "rope_scaling": LLAMA3_ROPE, "pad_token_id": 5},
    "qwen2": QWEN2 | {"num_key_value_heads": 2, "tie_word_embeddings": True},
}
VARIANTS = {
    "erf": GPT2 | {"activation_function": "gelu", "n_inner": 7, "tie_word_embeddings": False},
    "biases": LLAMA
    | {"attention_bias": True, "mlp_bias": True, "head_dim": 4}
    | {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
}
TEMPLATE = (
    "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}<e>{% endfor %}"
    "{% if add_generation_prompt %}<a>{% endif %}"
)


def train_in_pytorch(model, batches):
    """`batches` holds pairs of tokens and labels, which Transformers shifts by itself."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [each for each in trained if (each.dim() > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, 0.1), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, lr=0.01, betas=(0.8, 0.9))
    total = targets = 0
    for tokens, labels in batches:
        optimizer.zero_grad()
        loss = model.eval()(input_ids=tokens, labels=labels).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 0.5)
        optimizer.step()
        count = (labels[:, 1:] >= 0).sum().item()
        total, targets = total + count * loss.item(), targets + count
    return total / targets


class Tiny(LanguageTest):
    def setUp(self):
        super().setUp()
        tokens = random_tokens(BATCH * STEPS * LENGTH + 1)
        write_tokens(self.folder / "tokens.bin", tokens)
        self.samples = torch.tensor(tokens).unfold(0, LENGTH + 1, LENGTH)
        self.batches = [(batch, batch) for batch in self.samples.split(BATCH)]

    def save_model(self, name, config, dtype=torch.float32, **options):
        torch.manual_seed(1)
        model = Model.from_config(
            transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
        )
        for parameter in model.parameters():
            parameter.data += 0.2 * torch.randn_like(parameter)
        model.to(dtype).save_pretrained(self.folder / name, **options)
        return Model.from_pretrained(self.folder / name, dtype=torch.float32)

    def save_tokenizer(self, name):
        characters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZĠ.,?!'"
        vocabulary = {character: index for index, character in enumerate(characters)}
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        tokenizer.add_special_tokens(["<u>", "<a>", "<e>"])
        wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<e>")
        wrapped.chat_template = TEMPLATE
        wrapped.save_pretrained(self.folder / name)
        return wrapped

    def open_whole(self, out):
        model, report = Model.from_pretrained(self.folder / out, output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        self.assertEqual(model.dtype, torch.float32)
        return model

    def assert_same_logits(self, model, expected):
        """Adam magnifies the rounding of gradients near zero. Training moves a logit by about 1."""
        with torch.no_grad():
            logits = [each.eval()(input_ids=self.samples[:2]).logits for each in (model, expected)]
        torch.testing.assert_close(*logits, atol=2e-3, rtol=0)

    def check_training(self, name, config, runs, **options):
        expected = self.save_model(name, config, **options)
        loss = train_in_pytorch(expected, self.batches)
        for number, (ranks, flags, on_double) in enumerate(runs):
            with self.subTest(model=name, ranks=ranks, flags=flags, on_double=on_double):
                out = f"{name}-{number}"
                flags = f"--model ./{name} --data tokens.bin {RECIPE} {flags} --out {out}"
                self.train(ranks, flags, on_double=on_double)
                self.assertAlmostEqual(self.summary(out)["train_loss"], loss, delta=1e-5)
                self.assert_same_logits(self.open_whole(out), expected)

    def test_each_type_trains_as_in_transformers(self):
        runs = [(1, "", False), (3, "--accumulate 2 --recompute", False)]
        runs += [(1, "--recompute", True), (3, "--zero 3 --recompute", True)] * HAS_DOUBLE
        for name, config in CONFIGS.items():
            self.check_training(name, config, runs)

    def test_sgd_gives_the_weights_of_transformers(self):
        for name, config in CONFIGS.items():
            expected = self.save_model(name, config).eval()
            optimizer = torch.optim.SGD(expected.parameters(), lr=0.3)
            for tokens, _ in self.batches:
                optimizer.zero_grad()
                expected(input_ids=tokens, labels=tokens).loss.backward()
                optimizer.step()
            flags = "--optimizer sgd --lr 0.3 --momentum 0 --weight-decay 0 --clip-norm 1e9"
            self.train(3, f"--model ./{name} --data tokens.bin {RECIPE} {flags} --out out-{name}")
            found = self.open_whole(f"out-{name}").state_dict()
            torch.testing.assert_close(found, expected.state_dict(), atol=1e-5, rtol=0)

    def test_other_settings_types_and_shards(self):
        for (name, config), dtype in zip(
            VARIANTS.items(), (torch.half, torch.bfloat16), strict=True
        ):
            self.check_training(name, config, [(2, "", False)], dtype=dtype, max_shard_size="5KB")

    def test_lora_trains_as_in_peft_and_merges(self):
        for name in ("gpt2", "llama"):
            base = self.save_model(name, CONFIGS[name])
            flags = f"--model ./{name} --data tokens.bin {RECIPE} --lora-rank 3 --lora-alpha 5"
            self.train(1, f"{flags} --steps 0 --out {name}-start")
            start = self.folder / f"{name}-start"
            expected = peft.PeftModel.from_pretrained(base, start, is_trainable=True)
            loss = train_in_pytorch(expected, self.batches)
            for on_double in {False, HAS_DOUBLE}:
                out = f"{name}-{on_double}"
                self.train(3, f"{flags} --out {out}", on_double=on_double)
                self.assertAlmostEqual(self.summary(out)["train_loss"], loss, delta=1e-5)
                adapted = peft.AutoPeftModelForCausalLM.from_pretrained(self.folder / out)
                self.assert_same_logits(adapted, expected)
            self.tool("merge", out, "--out", f"{name}-merged")
            self.assert_same_logits(self.open_whole(f"{name}-merged"), expected)

    def test_an_adapter_of_peft_is_merged_or_refused_by_name(self):
        options = {"r": 2, "use_rslora": True, "init_lora_weights": False}
        adapted = peft.get_peft_model(self.save_model("base", LLAMA), peft.LoraConfig(**options))
        adapted.save_pretrained(self.folder / "adapter")
        self.tool("merge", "adapter", "--out", "merged")
        self.assert_same_logits(self.open_whole("merged"), adapted)
        config = self.folder / "adapter/adapter_config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | {"use_dora": True}))
        self.assertIn("use_dora", self.tool("merge", "adapter", "--out", "b", status=2).stderr)

    def test_only_answers_count_however_they_fall_on_ranks(self):
        expected = self.save_model("model", LLAMA)
        tokenizer = self.save_tokenizer("model")
        lines, rows = [], []
        for index in range(BATCH * STEPS):
            turns = ["Hi" + "!" * index, "No" * (1 + index * index % 11), "Why?", "So."]
            turns = turns[: 2 + index % 2 * 2]
            roles = ["user", "assistant"] * 2
            messages = [{"role": roles[at], "content": turn} for at, turn in enumerate(turns)]
            lines.append(json.dumps({"messages": messages}) + "\n")
            row = []
            for at, turn in enumerate(turns):
                start, *rest = tokenizer.encode(f"<{roles[at][0]}>{turn}<e>")
                row += [(start, -100)] + [(token, token if at % 2 else -100) for token in rest]
            rows.append(row + [(0, -100)] * (LENGTH - len(row)))
        (self.folder / "chats.jsonl").write_text("".join(lines))
        loss = train_in_pytorch(
            expected, [each.unbind(2) for each in torch.tensor(rows).split(BATCH)]
        )
        data = "--data chats.jsonl --val-data chats.jsonl"
        self.train(3, f"--model model {data} {RECIPE} --accumulate 2 --out out")
        self.assertAlmostEqual(self.summary("out")["train_loss"], loss, delta=1e-5)
        self.assert_same_logits(self.open_whole("out"), expected)
        saved = transformers.AutoTokenizer.from_pretrained(self.folder / "out")
        self.assertEqual(saved.chat_template, TEMPLATE)

    def test_greedy_text_and_chat_are_those_of_transformers(self):
        for name, config in CONFIGS.items():
            model = self.save_model(name, config | {"eos_token_id": 60, "vocab_size": 61})
            tokenizer = self.save_tokenizer(name)

            def continuation(text, model=model, tokenizer=tokenizer):
                tokens = torch.tensor([tokenizer.encode(text)])
                mask = torch.ones_like(tokens)
                whole = model.generate(
                    tokens, attention_mask=mask, max_new_tokens=9, do_sample=False
                )
                return tokenizer.decode(whole[0, tokens.numel() :], skip_special_tokens=True)

            prompt, limit = "To be, or not to be. " * 3, ("--max-new-tokens", 9)
            text = self.tool("generate", name, "--prompt", prompt, *limit).stdout
            self.assertEqual(text, continuation(prompt) + "\n")
            first = continuation("<u>Hi<e><a>")
            second = continuation(f"<u>Hi<e><a>{first}<e><u>Why?<e><a>")
            answers = self.tool("chat", name, *limit, text="Hi\nWhy?\n").stdout
            self.assertEqual(answers, f"{first}\n{second}\n")


class Published(LanguageTest):
    """It needs the models, with their weights, in the Hugging Face cache."""

    TEXT = "The quick brown fox jumps over the lazy dog, and then it goes home to sleep. " * 3

    def check(self, name):
        try:
            model = Model.from_pretrained(name, dtype=torch.float32, local_files_only=True)
        except OSError:
            self.skipTest(f"{name} is not in the cache")
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, local_files_only=True)
        tokens = torch.tensor([tokenizer.encode(self.TEXT)[:41]])
        write_tokens(self.folder / "held.bin", tokens[0].tolist())
        data = "--data held.bin --val-data held.bin --seq-len 40"
        self.train(1, f"--model {name} {data} --lora-rank 1 --steps 0 --out out")
        with torch.no_grad():
            loss = model(input_ids=tokens, labels=tokens).loss.item()
        self.assertAlmostEqual(self.summary("out")["val_loss"], loss, delta=1e-4)
        start = tokenizer("The capital of France is", return_tensors="pt")
        whole = model.generate(**start, max_new_tokens=16, do_sample=False)
        expected = tokenizer.decode(whole[0, start.input_ids.numel() :], skip_special_tokens=True)
        flags = ["--prompt", "The capital of France is", "--max-new-tokens", 16]
        self.assertEqual(self.tool("generate", name, *flags).stdout, expected + "\n")

    def test_gpt2(self):
        self.check("openai-community/gpt2")

    def test_smollm2(self):
        self.check("HuggingFaceTB/SmolLM2-135M-Instruct")


if __name__ == "__main__":
    unittest.main()
