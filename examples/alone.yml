# The baseline: each worker trains alone from the common start. Compare with fedavg_report.
data_path: ../data/cifar-10-binary.tar.gz
shared_dir: ../output/alone
exchange: none
