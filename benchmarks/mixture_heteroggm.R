# Runs HeteroGGM with its published grid. Usage: Rscript mixture_heteroggm.R X.csv FOLDER
# Writes seconds.txt (wall, CPU), labels.txt and precisions.txt (one subgroup after another) to FOLDER.
suppressMessages(library(HeteroGGM))
args <- commandArgs(trailingOnly = TRUE)
x <- as.matrix(read.csv(args[1], header = FALSE))
grid <- genelambda.obo(
  nlambda1 = 5, lambda1_max = 0.5, lambda1_min = 0.1,
  nlambda2 = 15, lambda2_max = 1.5, lambda2_min = 0.1,
  nlambda3 = 10, lambda3_max = 3.5, lambda3_min = 0.5
)
set.seed(0)
timing <- system.time(fit <- GGMPF(grid, x, 6))
seconds <- c(timing[["elapsed"]], timing[["user.self"]] + timing[["sys.self"]])
write(seconds, file.path(args[2], "seconds.txt"))
write(fit$member.list[[fit$Opt_num]], file.path(args[2], "labels.txt"), ncolumns = 1)
write(fit$Theta_hat.list[[fit$Opt_num]], file.path(args[2], "precisions.txt"), ncolumns = 1)
