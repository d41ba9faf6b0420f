"""Lightning's Trainer and Fabric with their default settings, on ranks that Lightning starts itself."""

import lightning
import torch
from lightning.fabric.strategies import ModelParallelStrategy
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from reporting import FOLDER, describe, leave_group, lists, make_loader, numbers, plain_epochs, report
from torch.utils import data as stock

import fastshard as fs


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 1)
        self.trained, self.validated = {}, []

    def training_step(self, batch):
        self.trained.setdefault(self.current_epoch, []).append(describe(batch))
        return self.layer(batch).square().mean()

    def on_validation_start(self):
        self.validated = []

    def validation_step(self, batch):
        self.validated.append(describe(batch))

    def predict_step(self, batch):
        return describe(batch)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class LoadersFromHooks(Recorder):
    """Inside these hooks Lightning patches DataLoader's constructor to record its arguments."""

    def train_dataloader(self):
        return make_loader(shuffle=True)

    def predict_dataloader(self):
        return make_loader()


class IndexWriter(BasePredictionWriter):
    def __init__(self):
        super().__init__("batch")
        self.indices = []

    def write_on_batch_end(self, trainer, module, prediction, batch_indices, *_):
        self.indices.append(batch_indices)


class Numbers(lightning.LightningModule):
    """Records batches of sample numbers, by epoch."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), {}

    def configure_model(self):
        pass

    def training_step(self, batch):
        self.seen.setdefault(self.current_epoch, []).append(
            lists(batch) if isinstance(batch, list) else batch.tolist()
        )
        return self.weight.square().sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


class Counting(stock.IterableDataset):
    def __iter__(self):
        return iter(range(torch.distributed.get_rank(), 40, 2))


def make_trainer(*callbacks, **options):
    return lightning.Trainer(
        **{"strategy": "ddp", "max_epochs": 3, **options},
        accelerator="cpu",
        devices=2,
        callbacks=list(callbacks),
        enable_checkpointing=any(isinstance(callback, ModelCheckpoint) for callback in callbacks),
        logger=False,
        enable_progress_bar=False,
        default_root_dir=FOLDER,
    )


def fit(model, *loaders, callbacks=(), checkpoint=None):
    make_trainer(*callbacks).fit(model, *loaders, ckpt_path=checkpoint and FOLDER / f"{checkpoint}.ckpt")
    return {"epochs": model.trained, "weights": model.layer.weight.tolist(), "validated": model.validated}


def use_trainer():
    by_step = ModelCheckpoint(FOLDER, "{step}", every_n_train_steps=1, save_top_k=-1)
    by_epoch = ModelCheckpoint(FOLDER, "{epoch}", save_top_k=-1)
    found = {"fit": fit(Recorder(), make_loader(shuffle=True), make_loader(), callbacks=[by_step, by_epoch])}
    for checkpoint in ("step=3", "step=10", "step=14", "epoch=1"):
        found[checkpoint] = fit(Recorder(), make_loader(shuffle=True), checkpoint=checkpoint)
    found["hooks"] = fit(LoadersFromHooks(), checkpoint="step=10")

    model, writer = Recorder(), IndexWriter()
    make_trainer().validate(model, make_loader(), verbose=False)
    found["validate"] = model.validated
    found["predict"] = make_trainer(writer).predict(model, make_loader())
    found["predict_indices"] = writer.indices
    found["predict_hooks"] = make_trainer().predict(LoadersFromHooks())
    found["predict_drop_last"] = make_trainer().predict(model, make_loader(drop_last=True))
    return found


def fit_numbers(loaders, *callbacks, checkpoint=None, **options):
    model = Numbers()
    make_trainer(*callbacks, **options).fit(model, loaders, ckpt_path=checkpoint)
    return model.seen


def unbroken_and_resumed(name, make, steps):
    folder = FOLDER / name
    saver = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)
    found = {0: fit_numbers(make(), saver, max_epochs=2)}
    return found | {
        step: fit_numbers(make(), checkpoint=folder / f"step={step}.ckpt", max_epochs=2) for step in steps
    }


def use_other_loaders():
    data = numbers()

    def long_and_short():
        return [fs.DataLoader(data, 8, True), fs.DataLoader(stock.Subset(data, range(16)), 4, True)]

    def sampled():
        return fs.DataLoader(data, 8, sampler=stock.DistributedSampler(data))

    found = {
        "cycled": unbroken_and_resumed("cycled", long_and_short, (3, 4, 7)),
        "sampled": unbroken_and_resumed("sampled", sampled, (3, 7)),
        "unsized": unbroken_and_resumed("unsized", lambda: fs.DataLoader(Counting(), 4), (2, 5)),
        "overfit": fit_numbers(fs.DataLoader(data, 4, True, block_size=16, tail="pad"), overfit_batches=2),
        "torch overfit": fit_numbers(stock.DataLoader(data, 4, True), overfit_batches=2),
    }
    saver = ModelCheckpoint(FOLDER / "grown", "{step}", every_n_train_steps=4)
    fit_numbers(fs.DataLoader(stock.Subset(data, range(64)), 8, True), saver, max_epochs=1)
    found["grown"] = fit_numbers(fs.DataLoader(data, 8, True), checkpoint=FOLDER / "grown" / "step=4.ckpt")
    return found


def use_tensor_parallelism():
    sizes = {"data_parallel_size": 1, "tensor_parallel_size": 2}
    fabric = lightning.Fabric(
        accelerator="cpu", devices=2, strategy=ModelParallelStrategy(lambda model, _: model, **sizes)
    )
    fabric.launch()
    torch.manual_seed(fabric.global_rank)
    found = {}
    for name, kind in (("ours", fs.DataLoader), ("torchs", stock.DataLoader)):
        strategy = lightning.pytorch.strategies.ModelParallelStrategy(**sizes)
        trained = fit_numbers(kind(numbers(), 8, True), strategy=strategy, max_epochs=1)[0]
        found[name] = [lists(fabric.setup_dataloaders(kind(numbers(), 8, True))), trained]
    return found


def use_fabric():
    fabric = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp")
    fabric.launch()
    loader = fabric.setup_dataloaders(make_loader(shuffle=True))
    epochs = [[], [], []]
    for epoch, batches in enumerate(epochs):
        for batch in loader:
            batches.append(describe(batch))
            if (epoch, len(batches)) == (1, 3):
                fabric.save(FOLDER / "fabric.ckpt", {"loader": loader})
    loader = fabric.setup_dataloaders(make_loader(shuffle=True))
    fabric.load(FOLDER / "fabric.ckpt", {"loader": loader})
    return {"fabric": epochs, "fabric_resumed": [[describe(batch) for batch in loader] for _ in range(2)]}


findings = {**use_trainer(), **use_other_loaders(), **use_fabric()}
if torch.__version__ >= "2.4":
    findings["tensor_parallel"] = use_tensor_parallelism()
report(
    torch.distributed.get_rank(), plain=plain_epochs(3, shuffle=True), in_order=plain_epochs(1)[0], **findings
)
leave_group()
