# Rscript lmer.R DATA.csv FORMULA FACTORS
# Prints the median seconds from the formula to summary(), and then the coefficients.
suppressMessages(library(lme4))
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1])
for (name in strsplit(arguments[3], ",")[[1]]) data[[name]] <- factor(data[[name]])

fit <- function() summary(lmer(as.formula(arguments[2]), data))
coefficients <- coef(fit())[, "Estimate"]
times <- c()
while (length(times) < 3 || sum(times) < 1.5) {
  start <- Sys.time()
  fit()
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
cat(sprintf("%.15g", c(median(times), coefficients)), "\n")
