"""Compares image models, losses, frozen parts and preprocessing with timm and Transformers."""

import fnmatch
import json
import os
import re
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "language"))
from language_jobs import LanguageTest  # noqa: E402

sys.path.append(str(Path(sys.prefix) / "timm"))
try:
    import torch

    # PyPI's torchvision, which timm imports, cannot load its compiled ops into conda's PyTorch.
    # None is used here, but these two must be declared.
    for op in ("torchvision::nms", "torchvision::qnms"):
        torch.library.define(op, "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

    import huggingface_hub
    import timm
    import transformers
    from PIL import Image
    from safetensors.torch import load_file, save_file
except ModuleNotFoundError:
    sys.exit(77)

F = torch.nn.functional
torch.set_num_threads(1)
transformers.logging.disable_progress_bar()
Classifier = transformers.AutoModelForImageClassification

# Two ranks get 3 and 2 samples.
BATCH, CLASSES, RATE = 5, 4, 0.1
STEP = f"--global-batch {BATCH} --steps 1 --no-shuffle --sync-bn --dropout 0 --optimizer sgd"
STEP += f" --lr {RATE} --weight-decay 0 --schedule constant --data data.safetensors"
DEVICES = [False, True] if os.environ.get("ROUNDEL_TEST_DOUBLE_TRAIN") else [False]
LOSSES = {
    "cross-entropy": (F.cross_entropy, lambda: torch.arange(BATCH) % CLASSES),
    "bce": (F.binary_cross_entropy_with_logits, lambda: torch.rand(BATCH, CLASSES).round()),
    "mse": (F.mse_loss, lambda: torch.randn(BATCH, CLASSES)),
}
RESNET = {"embedding_size": 8, "hidden_sizes": [16, 24], "depths": [2, 1], "num_labels": CLASSES}
VIT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 8}
VIT |= {"intermediate_size": 20, "image_size": 32, "num_labels": CLASSES}
SMALL_VIT = {"embed_dim": 24, "depth": 2, "num_heads": 2, "img_size": 32, "patch_size": 8}


def logits_of(model, inputs):
    output = model(inputs)
    return getattr(output, "logits", output)


def perturbed(model):
    """Zero scales and fresh statistics would hide faults."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point() and (tensor.dim() == 1 or "token" in name):
            tensor += 0.2 * torch.rand_like(tensor)
    return model


def timm_model(name, **options):
    torch.manual_seed(1)
    return perturbed(timm.create_model(name, num_classes=CLASSES, **options))


class ImageTest(LanguageTest):
    def save_timm(self, model, name="model", **arguments):
        timm.models._hub.save_for_hf(
            model, self.folder / name, model_args=arguments, safe_serialization=True
        )
        return model

    def save_transformers(self, config, name="model"):
        torch.manual_seed(1)
        model = perturbed(Classifier.from_config(config))
        model.save_pretrained(self.folder / name)
        return model

    def open_run(self, model, out="out"):
        """Opens a run's folder with the library that the model came from."""
        if not isinstance(model, transformers.PreTrainedModel):
            return timm.create_model(f"local-dir:{self.folder / out}", pretrained=True)
        opened, report = Classifier.from_pretrained(self.folder / out, output_loading_info=True)
        self.assertFalse(any(report.values()), report)
        return opened

    def write_photographs(self, sizes=((71, 50), (43, 90), (20, 24))):
        """Smooth shapes under sharp noise show both a wrong crop and a wrong filter."""
        torch.manual_seed(2)
        paths = []
        for index, size in enumerate(sizes):
            pixels = F.interpolate(torch.rand(1, 3, 5, 5), size, mode="bilinear")[0]
            pixels = (200 * pixels + 55 * torch.rand(3, *size)).byte().permute(1, 2, 0)
            for folder in ("a", "b"):
                (self.folder / "photos" / folder).mkdir(parents=True, exist_ok=True)
                paths.append(self.folder / "photos" / folder / f"{index}.jpg")
                Image.fromarray(pixels.numpy()).save(paths[-1], quality=95)
        return paths[::2]

    def assert_same_predictions(self, source, model, paths, processor=None, tolerance=0.01):
        images = [Image.open(path) for path in paths]
        if processor is None:
            transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
            inputs = torch.stack([transform(image) for image in images])
        else:
            inputs = processor(images, return_tensors="pt").pixel_values
        with torch.no_grad():
            expected = logits_of(model.eval(), inputs).log_softmax(1)
        lines = self.tool("predict", source, *paths, "--json").stdout.splitlines()
        for line, row in zip(lines, expected, strict=True):
            top = json.loads(line)["top"]
            ours = torch.tensor([one["probability"] for one in top]).log()
            theirs = row[[one["class"] for one in top]]
            torch.testing.assert_close(ours, theirs, atol=tolerance, rtol=0)
            torch.testing.assert_close(ours, row.topk(len(top)).values, atol=tolerance, rtol=0)


class Steps(ImageTest):
    def check_step(self, model, loss="cross-entropy", frozen=(), flags="", side=32, **options):
        function, draw_labels = LOSSES[loss]
        inputs, labels = torch.randn(BATCH, 3, side, side), draw_labels()
        save_file({"inputs": inputs, "labels": labels}, self.folder / "data.safetensors")
        model.double().train()
        before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        for name, parameter in model.named_parameters():
            parameter.requires_grad = not any(fnmatch.fnmatch(name, glob) for glob in frozen)
        for module in model.modules():
            if isinstance(module, torch.nn.BatchNorm2d) and not module.weight.requires_grad:
                module.eval()
        labels = labels.double() if labels.is_floating_point() else labels
        expected_loss = function(logits_of(model, inputs.double()), labels)
        expected_loss.backward()
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                parameter.data -= options.get("rate_of", lambda _: RATE)(name) * parameter.grad
        after = {
            name: each for name, each in model.state_dict().items() if each.is_floating_point()
        }
        changes = {name: (each - before[name]).norm() for name, each in after.items()}

        for on_double in options.get("devices", DEVICES):
            with self.subTest(on_double=on_double, loss=loss, flags=flags):
                shutil.rmtree(self.folder / "out", ignore_errors=True)
                command = f"--model model {STEP} --loss {loss} {flags} --out out"
                self.train(2, command, on_double=on_double)
                self.assertAlmostEqual(
                    self.summary("out")["train_loss"] / expected_loss.item(), 1, delta=1e-4
                )
                ours = self.open_run(model).state_dict()
                for name, change in changes.items():
                    # A shift that a batch norm undoes has a gradient of pure rounding.
                    rounding = 1e-4 * max(changes.values()) if change > 0 else 0
                    error = (ours[name] - after[name]).norm()
                    self.assertLessEqual(error, 0.01 * change + rounding, name)

    def test_resnet34(self):
        self.check_step(self.save_timm(timm_model("resnet34")), devices=[False])

    def test_efficientnet(self):
        self.check_step(self.save_timm(timm_model("efficientnet_b0")))
        self.train(1, f"--model model {STEP} --lr 0 --num-classes 5 --out other")
        head = load_file(self.folder / "other/model.safetensors")["classifier.weight"]
        self.assertAlmostEqual(head.std().item(), 0.01, delta=0.001)

    def test_vit(self):
        self.check_step(
            self.save_timm(timm_model("vit_tiny_patch16_224", img_size=32), img_size=32)
        )

    def test_transformers_vit(self):
        self.check_step(self.save_transformers(transformers.ViTConfig(**VIT)), loss="mse")

    def test_transformers_resnet(self):
        config = transformers.ResNetConfig(**RESNET, downsample_in_bottleneck=True)
        self.check_step(self.save_transformers(config), loss="bce")

    def test_a_frozen_backbone(self):
        model = self.save_transformers(transformers.ResNetConfig(**RESNET))
        self.check_step(model, frozen=["resnet.*"], flags="--freeze backbone")
        head_bytes = 4 * sum(each.numel() for each in model.classifier.parameters())
        self.assertLess(self.summary("out")["exchanged_bytes_per_step"], head_bytes + 1024)

    def test_a_frozen_middle_passes_the_gradient_on(self):
        config = RESNET | {"layer_type": "basic", "downsample_in_first_stage": True}
        model = self.save_transformers(transformers.ResNetConfig(**config))
        globs = ["*.stages.0.*", "*.shortcut.normalization.[wb]*"]
        self.check_step(model, frozen=globs, flags=" ".join(f"--freeze '{one}'" for one in globs))

    def test_a_backbone_rate_and_frozen_blocks(self):
        model = self.save_timm(timm_model("vit_tiny_patch16_224", **SMALL_VIT), **SMALL_VIT)
        self.check_step(
            model,
            frozen=["blocks.0.*", "pos_embed"],
            flags="--backbone-lr 0.02 --freeze 'blocks.0.*,pos_embed'",
            rate_of=lambda name: RATE if name.startswith("head.") else 0.02,
        )


class Folders(ImageTest):
    def test_timm_prepares_images_alike_also_at_a_new_size(self):
        paths = self.write_photographs()
        model = timm_model("vit_tiny_patch16_224", **SMALL_VIT)
        model.head.weight.data *= 30
        model.pretrained_cfg |= {"input_size": (3, 32, 32), "mean": (0.3, 0.4, 0.6)}
        self.assert_same_predictions("model", self.save_timm(model, **SMALL_VIT), paths)

        self.train(1, "--model model --data photos --image-size 48 --steps 1 --lr 0 --out out")
        tuned = self.open_run(model)
        self.assertEqual(tuned.pretrained_cfg["label_names"], ["a", "b"])
        resized = timm.layers.resample_abs_pos_embed(model.pos_embed, [6, 6])
        torch.testing.assert_close(tuned.pos_embed, resized, atol=1e-5, rtol=0)
        self.assert_same_predictions("out", tuned, paths)

    def test_transformers_prepares_images_alike_before_and_after_fine_tuning(self):
        paths = self.write_photographs()
        for config, processor in (
            (transformers.ViTConfig(**VIT), transformers.ViTImageProcessor(size=32)),
            (transformers.ResNetConfig(**RESNET), transformers.ConvNextImageProcessor(size=31)),
        ):
            source, out = config.model_type, config.model_type + "-out"
            model = self.save_transformers(config, source)
            processor.save_pretrained(self.folder / source)
            self.assert_same_predictions(source, model, paths, processor)
            output = self.train(1, f"--model {source} --data photos --steps 2 --out {out}")
            self.assertIn("has 4 classes and this run has 2, so the last layer is replaced", output)
            backbone_rate = 0.0001 if source == "vit" else 0.001
            self.assertIn(f"adamw, rate 0.003 (backbone {backbone_rate})", output)
            shutil.rmtree(self.folder / source)
            tuned = self.open_run(model, out)
            self.assertEqual(tuned.config.id2label, {0: "a", 1: "b"})
            processor = transformers.AutoImageProcessor.from_pretrained(self.folder / out)
            self.assert_same_predictions(f"{out}/model.safetensors", tuned, paths, processor)
            self.assertIn("resume  from step 2", self.train(1, f"--resume --steps 3 --out {out}"))

    def test_transformers_names_are_translated_for_a_built_in_resnet(self):
        paths = self.write_photographs([(224, 224)])
        sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "layer_type": "basic"}
        model = self.save_transformers(transformers.ResNetConfig(**sizes, num_labels=CLASSES))
        bare = (self.folder / "model/model.safetensors").rename(self.folder / "bare.safetensors")
        self.assertIn("Transformers' names", self.tool("predict", bare, *paths).stderr)
        processor = transformers.ConvNextImageProcessor(
            size=224,
            resample=2,
            image_mean=timm.data.IMAGENET_DEFAULT_MEAN,
            image_std=timm.data.IMAGENET_DEFAULT_STD,
        )
        self.assert_same_predictions(bare, model, paths, processor)

    def test_a_config_is_found_for_a_file_and_an_unknown_one_is_named(self):
        paths = self.write_photographs()
        vit = self.save_timm(timm_model("deit_tiny_patch16_224", **SMALL_VIT), **SMALL_VIT)
        answers = [
            self.tool("predict", each, *paths).stdout
            for each in ("model", "model/model.safetensors")
        ]
        self.assertEqual(*answers)
        for model, status in ((vit, 2), (timm_model("resnet18"), 0)):
            model.pretrained_cfg["architecture"] = "unheard_of"
            self.save_timm(model)
            self.assertIn(
                '"unheard_of"', self.tool("predict", "model", *paths, status=status).stderr
            )

    def test_only_a_run_keeps_the_rows_of_a_few_shared_classes(self):
        self.write_photographs()
        names = dict(enumerate("awxyz"))
        self.save_transformers(
            transformers.ResNetConfig(depths=[1], hidden_sizes=[8], id2label=names)
        )
        flags = "--data photos --image-size 16 --steps 1"
        self.assertIn("replaced by a new one", self.train(1, f"--model model {flags} --out one"))
        self.train(1, "--model model --steps 0 --out saved")
        self.assertIn("Kept: a. New: b", self.train(1, f"--model saved {flags} --out two"))

    def test_a_backbone_alone_gets_a_head(self):
        self.write_photographs()
        backbone = transformers.ViTModel(transformers.ViTConfig(**VIT))
        backbone.save_pretrained(self.folder / "model")
        output = self.train(1, "--model model --data photos --steps 1 --lr 0 --out out")
        self.assertIn("has no head", output)
        tuned = Classifier.from_pretrained(self.folder / "out").vit.state_dict()
        torch.testing.assert_close(tuned, {name: backbone.state_dict()[name] for name in tuned})

    def test_the_conversion_of_a_pickle_works_as_printed(self):
        self.write_photographs()
        weights = {
            "fc1.weight": torch.randn(256, 12).T.contiguous().T,
            "fc1.bias": torch.zeros(256),
        }
        weights |= {"fc2.weight": torch.randn(128, 256), "fc2.bias": torch.zeros(128)}
        torch.save({"epoch": 3, "state_dict": weights}, self.folder / "it's mine.pth")
        flags = "--data photos --image-size 2 --steps 1 --lr 0 --out out --init-from"
        output = self.train(1, f'{flags} "it\'s mine.pth"', status=2)
        command = re.search(r"Convert it with: python (.*)", output)[1]
        self.execute(["bash", "-c", f'"$0" {command}', sys.executable])
        self.train(1, f'{flags} "it\'s mine.safetensors"')
        ours = load_file(self.folder / "out/model.safetensors")
        torch.testing.assert_close({name: ours[name] for name in weights}, weights)


class Published(ImageTest):
    """Each is skipped unless its model is in the Hugging Face cache."""

    def check(self, name):
        path = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
        if not isinstance(path, str):
            self.skipTest(f"{name} is not in the cache")
        folder = Path(path).parent
        paths = self.write_photographs([(333, 500)])
        if name.startswith("timm/"):
            model, processor = timm.create_model(f"local-dir:{folder}", pretrained=True), None
        else:
            model = Classifier.from_pretrained(folder)
            processor = transformers.AutoImageProcessor.from_pretrained(folder)
        self.assert_same_predictions(name, model, paths, processor, tolerance=0.05)

    def test_resnet18(self):
        self.check("timm/resnet18.a1_in1k")

    def test_resnet50(self):
        self.check("microsoft/resnet-50")

    def test_vit(self):
        self.check("google/vit-base-patch16-224")


if __name__ == "__main__":
    unittest.main()
