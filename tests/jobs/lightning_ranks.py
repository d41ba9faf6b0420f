"""Lightning's Trainer and Fabric with their default settings, on ranks that Lightning starts itself."""

import lightning
import torch
from lightning.pytorch.callbacks import BasePredictionWriter, ModelCheckpoint
from reporting import FOLDER, describe, make_loader, plain_epochs, report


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


def make_trainer(*callbacks):
    return lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        max_epochs=3,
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


findings = {**use_trainer(), **use_fabric()}
report(
    torch.distributed.get_rank(), plain=plain_epochs(3, shuffle=True), in_order=plain_epochs(1)[0], **findings
)
torch.distributed.barrier()
